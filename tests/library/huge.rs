//! Operands whose offsets do not fit in 32 bits. Most are a few short rows that lie far apart, which costs memory but
//! no time. A device without that memory is skipped. The tests take turns, so one huge matrix exists at a time.

use anygemm::{Device, DeviceId, Element, Error, Gemm, Layout, Matrix, Plan, View, bf16};
use testkit::needs::{self, skip};
use testkit::{Case, Float, Host, assert_same, kernel_plans, strided};

/// The bytes that the host can spare, where it tells.
fn host_memory() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let available = line.split_whitespace().next()?.parse::<u64>().ok()? << 10;
    let container = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|max| max.trim().parse().ok());
    Some(available.min(container.unwrap_or(u64::MAX)))
}

/// A matrix of zeros, if it takes at most half of the memory. The host may grant more than it has, so ask first.
fn zeros<T: Element>(device: &Device, layout: Layout) -> Option<Matrix<T>> {
    let bytes = (layout.span() * size_of::<T>()) as u64;
    let memory = if matches!(device.id(), DeviceId::Cuda(_)) { device.memory() } else { host_memory() };
    match memory.is_some_and(|memory| bytes <= memory / 2).then(|| device.zeros(layout)) {
        Some(Err(Error::OutOfMemory(_))) | None => {
            skip(format!("{} cannot spare {} GiB", device.id(), bytes.div_ceil(1 << 30)));
            None
        }
        Some(matrix) => Some(matrix.unwrap()),
    }
}

#[track_caller]
fn assert_gives<T: Float>(gemm: Gemm<'_>, case: Case, context: String) {
    assert_same(&gemm.compute::<T>().unwrap().to_vec().unwrap(), &case.expected().elements(), context);
}

/// Writes a matrix whose last rows lie past `limit` elements, then reads it in each role.
fn rows_reach_past<T: Float>(limit: usize, devices: &[Device]) {
    const SIZE: usize = 72;
    let square = Layout::from([SIZE, SIZE]);
    let rows = strided([SIZE, SIZE], [limit / (SIZE - 8), 1], 0);
    let batch = strided([2, SIZE / 2, SIZE], [limit, SIZE, 1], SIZE);
    let (x, y) = (Host::integers(square, 1), Host::integers(square, 2));
    let transpose = Host::singles(square, |[.., row, column]| x.at([0, 0, column, row]));
    let halves = Host::integers([2, SIZE / 2, SIZE], 3);
    let identity = Host::singles(square, |[.., row, column]| f32::from(row == column));
    let product = |a: &Host, b: &Host| Case::of(a.clone(), b.clone(), a.layout);

    for device in devices {
        let _turn = testkit::take_turn();
        let Some(mut memory) = zeros::<T>(device, [rows.span()].into()) else { continue };
        let (identity, near) = (identity.upload::<T>(device), y.upload::<T>(device));
        for plan in kernel_plans(device, T::DTYPE).iter().map(|plan| plan.parse::<Plan>().unwrap()) {
            let role = |role: &str| format!("{} on {device}, {plan:?}, with the huge matrix as {role}", T::DTYPE);

            // Other values first, so that no plan passes on what the one before it wrote.
            Gemm::new(&near, &identity).run(memory.view_as_mut(rows).unwrap()).unwrap();
            Gemm::new(near.view().rows(..SIZE / 2).unwrap().broadcast(&[2, SIZE / 2, SIZE]).unwrap(), &identity)
                .run(memory.view_as_mut(batch).unwrap())
                .unwrap();

            // Downloads find their place by other code than kernels do, so a kernel that wraps cannot hide it.
            Gemm::new(&x.upload::<T>(device), &identity).plan(plan).run(memory.view_as_mut(rows).unwrap()).unwrap();
            let far: View<'_, T> = memory.view_as(rows).unwrap();
            let found: Vec<T> = (0..SIZE).flat_map(|row| far.rows(row..=row).unwrap().to_vec().unwrap()).collect();
            assert_same(&found, &x.elements(), role("D"));

            assert_gives::<T>(Gemm::new(far, &near).plan(plan), product(&x, &y), role("A"));
            assert_gives::<T>(Gemm::new(far.t(), &near).plan(plan), product(&transpose, &y), role("Aᵀ"));
            assert_gives::<T>(Gemm::new(&near, far).plan(plan), product(&y, &x), role("B"));
            assert_gives::<T>(Gemm::new(&near, far.t()).plan(plan), product(&y, &transpose), role("Bᵀ"));
            assert_gives::<T>(
                Gemm::new(&near, &near).plan(plan).plus(1.0, far),
                product(&y, &y).plus(1.0, x.clone()),
                role("C"),
            );

            Gemm::new(&halves.upload::<T>(device), &identity)
                .plan(plan)
                .run(memory.view_as_mut(batch).unwrap())
                .unwrap();
            let far = memory.view_as(batch).unwrap();
            let found: Vec<T> = (0..2).flat_map(|index| far.batch(index).unwrap().to_vec().unwrap()).collect();
            assert_same(&found, &halves.elements(), role("a batch of D"));
            assert_gives::<T>(Gemm::new(far, &near).plan(plan), product(&halves, &y), role("a batch of A"));
        }
    }
}

#[test]
fn an_operand_may_span_more_than_4_gb() {
    rows_reach_past::<f32>(1 << 30, &needs::devices_for_slow_case());
}

#[test]
fn an_operand_may_span_more_than_2_to_the_31_elements() {
    // OpenCL on a CPU takes many seconds to clear the memory.
    let quick = [Device::cpu()].into_iter().chain(needs::cuda()).collect();
    rows_reach_past::<bf16>(1 << 31, &needs::quick_or_slow(quick, needs::devices()));
}

#[test]
fn a_cuda_operand_may_span_more_than_2_to_the_32_elements() {
    rows_reach_past::<bf16>(1 << 32, needs::cuda().as_slice());
}

#[test]
fn a_dense_cuda_matrix_may_have_more_than_2_to_the_31_elements() {
    let Some(device) = needs::cuda() else { return };
    let _turn = testkit::take_turn();
    let (m, n, k) = (65_600, 32_768, 16);
    let Some(mut huge) = zeros::<bf16>(&device, [m, n].into()) else { return };
    let (a, b, next) = (Host::integers([m, k], 1), Host::integers([k, n], 2), Host::integers([n, 8], 3));
    Gemm::new(&a.upload::<bf16>(&device), &b.upload::<bf16>(&device)).run(&mut huge).unwrap();
    // No sum passes 64 · 2 · 32,768, so f32 holds this product exactly too.
    let thin = Gemm::new(&huge, &next.upload::<bf16>(&device)).compute::<f32>().unwrap();

    for row in [0, 32_767, 32_768, 65_535, 65_536, m - 1] {
        let row_of_a = Host::singles([1, k], |[.., column]| a.at([0, 0, row, column]));
        let expected = Case::of(row_of_a, b.clone(), [1, n]).expected();
        let found = huge.view().rows(row..=row).unwrap().to_vec().unwrap();
        assert_same(&found, &expected.elements(), format!("row {row} as D"));
        let expected = Case::of(expected, next.clone(), [1, 8]).expected();
        let found = thin.view().rows(row..=row).unwrap().to_vec().unwrap();
        assert_same(&found, &expected.elements(), format!("row {row} as A"));
    }
}

#[test]
fn a_gather_and_a_scatter_reach_rows_past_2_to_the_31_elements() {
    const SIZE: usize = 40;
    let _turn = testkit::take_turn();
    let rows = (1 << 31) / SIZE + 2 * SIZE;
    let (x, y) = (Host::integers([SIZE, SIZE], 1), Host::integers([SIZE, SIZE], 2));
    let (identity, last) = (Host::singles(x.layout, |[.., row, column]| f32::from(row == column)), rows - SIZE..rows);
    // OpenCL shares CUDA's arithmetic of addresses, and on a CPU takes many seconds to clear the table.
    for device in [Device::cpu()].into_iter().chain(needs::cuda()) {
        let Some(mut table) = zeros::<bf16>(&device, [rows, SIZE].into()) else { continue };
        let indices = device.upload(&Vec::from_iter(last.clone().map(|row| row as i32)), [SIZE]).unwrap();
        let [left, identity, right] = [&x, &identity, &y].map(|host| host.upload::<bf16>(&device));
        Gemm::new(&left, &identity).scatter_rows(&indices).run(&mut table).unwrap();
        assert_same(&table.view().rows(last.clone()).unwrap().to_vec().unwrap(), &x.elements(), &device);
        let expected = Case::of(x.clone(), y.clone(), x.layout);
        assert_gives::<bf16>(Gemm::new(table.gather_rows(&indices), &right), expected, device.to_string());
    }
}

#[test]
fn cuda_takes_384_groups_whose_weights_pass_2_to_the_32_elements() {
    let Some(device) = needs::cuda() else { return };
    let _turn = testkit::take_turn();
    let (groups, n, k) = (384, 3072, 7168);
    let Some(mut weights) = zeros::<bf16>(&device, [groups, n, k].into()) else { return };
    // Each group's weights are a column of its own times one row, which leaves the host little to multiply.
    let (columns, shared) = (Host::integers([groups, n, 1], 1), Host::integers([1, k], 2));
    Gemm::new(&columns.upload::<bf16>(&device), &shared.upload::<bf16>(&device)).run(&mut weights).unwrap();
    let sizes: Vec<i32> = (0..groups as i32).map(|group| if group == 200 { 150 } else { group % 5 }).collect();
    let of_rows: Vec<_> = (0..groups).flat_map(|group| vec![group; sizes[group] as usize]).collect();
    let a = Host::integers([of_rows.len(), k], 3);
    let sum = |row| (0..k).map(|at| a.at([0, 0, row, at]) * shared.at([0, 0, 0, at])).sum::<f32>();
    let sums: Vec<_> = (0..of_rows.len()).map(sum).collect();
    let expected = Host::singles([sums.len(), n], |[.., row, at]| sums[row] * columns.at([0, of_rows[row], at, 0]));

    let (a, sizes) = (a.upload::<bf16>(&device), device.upload(&sizes, [groups]).unwrap());
    for plan in ["", "mma=mma.sync"] {
        let d = Gemm::new(&a, weights.t()).groups(&sizes).plan(plan.parse().unwrap()).compute::<f32>().unwrap();
        assert_same(&d.to_vec().unwrap(), &expected.elements(), format!("plan {plan:?}"));
    }
}

#[test]
fn every_device_takes_384_groups_of_that_size_whose_weights_share_memory() {
    let (groups, n, k) = (384, 3072, 7168);
    // Column j of group g is a window of one long row, which starts at 8·(g + j).
    let (weights, windows) = (Host::integers([k + 8 * (groups + n)], 1), strided([groups, k, n], [8, 1, 8], 0));
    let (of_rows, a) = ([0, 200, 200, 383], Host::integers([4, k], 2));
    let sizes = Vec::from_iter((0..groups).map(|group| of_rows.iter().filter(|&&of| of == group).count() as i32));
    let [long, short] = [&weights, &a].map(Host::elements::<f32>);
    let expected = Host::singles([4, n], |[.., row, column]| {
        let window = &long[8 * (of_rows[row] + column)..];
        short[row * k..][..k].iter().zip(window).map(|(x, w)| x * w).sum()
    });
    for device in needs::devices_for_slow_case() {
        let [a, weights] = [&a, &weights].map(|host| host.upload::<bf16>(&device));
        let sizes = device.upload(&sizes, [groups]).unwrap();
        let d = Gemm::new(&a, weights.view_as(windows).unwrap()).groups(&sizes).compute::<f32>().unwrap();
        assert_same(&d.to_vec().unwrap(), &expected.elements(), device);
    }
}
