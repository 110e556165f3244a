//! A prepared epilogue moves to other numbers and matrices, but not to other operations.

use anygemm::{Device, Each, Gemm, Layout, Matrix, Pairs, bf16};
use testkit::{Case, Host, assert_error, assert_same};

use crate::sites::Site;

/// max(scale·A·B + bias, floor), and its row sums.
fn layer([a, b, bias]: &[Matrix<bf16>; 3], [scale, floor]: [f32; 2]) -> Gemm<'_> {
    Gemm::new(a, b).epilogue(|acc| {
        let y = (acc * scale + bias.per_column()).max(floor);
        [y.sum(Each::Row), y]
    })
}

#[test]
fn rebinding_takes_the_new_numbers_and_matrices() {
    // The first numbers are equal, and one of the later is 1: neither may shape the kernel.
    let calls = [(0, [2.0, 2.0]), (1, [-0.5, 1.0]), (2, [1.0, -3.0]), (0, [2.0, 2.0])];
    let case = |seed, scale: f32| {
        Case::dense([24, 40, 32], seed).alpha(f64::from(scale)).plus(1.0, Host::integers([40], seed + 9))
    };
    for site in Site::all() {
        let device = &site.device;
        let upload = |case: &Case| [&case.a, &case.b, case.c.as_ref().unwrap()].map(|host| host.upload(device));
        let (mut sums, mut y) = (device.zeros::<f32>([24]).unwrap(), device.zeros::<f32>([24, 40]).unwrap());
        let first = upload(&case(0, 2.0));
        let prepared = site.quick(layer(&first, calls[0].1)).prepare_for((&mut sums, &mut y)).unwrap();
        for (seed, [scale, floor]) in calls {
            let case = case(seed, scale);
            prepared.rebind(layer(&upload(&case), [scale, floor])).unwrap().run((&mut sums, &mut y)).unwrap();
            let expected: Vec<_> = case.expected().elements::<f32>().into_iter().map(|x| x.max(floor)).collect();
            assert_same(&y.to_vec().unwrap(), &expected, &site);
            let expected: Vec<_> = expected.chunks(40).map(|row| row.iter().sum()).collect();
            assert_same(&sums.to_vec().unwrap(), &expected, &site);
        }
    }
}

#[test]
fn rebinding_refuses_other_operations_pairs_and_kinds_of_matrix() {
    let device = Device::cpu();
    let (x, bias) = (device.zeros::<f32>([8, 8]).unwrap(), device.zeros::<f32>([9]).unwrap());
    let [aligned, shifted] = [0, 1].map(|offset| bias.view_as(Layout::from([8]).at(offset)).unwrap());
    let (narrow, plain) = (device.zeros::<bf16>([8]).unwrap(), || Gemm::new(&x, &x));

    let prepared = plain().epilogue(|acc| (acc + aligned).relu()).prepare().unwrap();
    assert_error!(prepared.rebind(plain().epilogue(|acc| (acc + aligned).gelu())), Invalid, "another epilogue");
    assert_error!(prepared.rebind(plain()), Invalid, "another epilogue");
    assert_error!(prepared.rebind(plain().epilogue(|acc| (acc + &narrow).relu())), Invalid, "f32", "bf16");
    assert_error!(prepared.rebind(plain().epilogue(|acc| (acc + shifted).relu())), Invalid, "epilogue", "align");
    assert_error!(prepared.rebind(plain().epilogue(|acc| (acc + aligned.per_row()).relu())), Invalid, "epilogue");

    let gated = plain().epilogue(|acc| acc.swiglu(Pairs::SideBySide)).prepare().unwrap();
    assert_error!(gated.rebind(plain().epilogue(|acc| acc.swiglu(Pairs::Interleaved))), Invalid, "prepare");
}

#[test]
fn by_default_whole_results_have_the_inputs_type_and_reductions_f32() {
    let device = Device::cpu();
    let operands = [Layout::from([2, 3]), [3, 4].into(), [4].into()].map(|at| Host::filled(at, 1.0).upload(&device));
    let prepared = layer(&operands, [2.0, 0.0]).prepare().unwrap();
    let (mut sums, mut y) = (device.zeros::<f32>([2]).unwrap(), device.zeros::<bf16>([2, 4]).unwrap());
    assert_error!(prepared.run(&mut y), Invalid, "2 results");
    assert_error!(prepared.run((&mut sums, &mut device.zeros::<f32>([2, 4]).unwrap())), Invalid, "output 1", "bf16");
    prepared.run((&mut sums, &mut y)).unwrap();
    assert_eq!((sums.to_vec().unwrap(), y.to_vec().unwrap()), (vec![28.0; 2], vec![bf16::from_f32(7.0); 8]));
}
