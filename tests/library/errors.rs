//! Requests that cannot be met. Each gives the right kind of error, whose message names the values and the way out,
//! and leaves the output and the device as they were.

use anygemm::{Device, DeviceId, Error, Gemm, Layout, Plan, Target, View, ViewMut, bf16, f16, matmul};
use testkit::child::isolated;
use testkit::needs::{accelerators, devices};
use testkit::{Case, assert_error, strided};

#[test]
fn a_shape_mismatch_names_both_shapes_and_suggests_a_transpose() {
    for device in devices() {
        let zeros = |shape: &[usize]| device.zeros::<f32>(Layout::row_major(shape).unwrap()).unwrap();
        let a = zeros(&[4, 8]);
        assert_error!(matmul(&a, &zeros(&[9, 2])), Invalid, "4×8", "9×2", "must equal");
        assert_error!(matmul(&a, &zeros(&[2, 8])), Invalid, "4×8", "2×8", "b.t()");
        assert_error!(matmul(&a, &zeros(&[4, 2])), Invalid, "4×8", "4×2", "a.t()");
        assert_error!(matmul(&zeros(&[3, 4, 8]), &zeros(&[5, 8, 2])), Invalid, "3×4×8", "5×8×2", "batch");
        assert_error!(Gemm::new(&a, a.t()).plus(1.0, &zeros(&[3])).compute::<f32>(), Invalid, "C is 1×3", "4×4");

        let mut d = device.upload(&[7.0f32; 20], [4, 5]).unwrap();
        assert_error!(Gemm::new(&a, a.t()).run(&mut d), Invalid, "must be 4×4", "4×5");
        assert_eq!(d.to_vec().unwrap(), [7.0; 20], "{device}");
    }
}

#[test]
fn data_of_the_wrong_length_is_refused_with_both_lengths() {
    for device in devices() {
        assert_error!(device.upload(&[0.0f32; 11], [3, 4]), Invalid, "3×4", 12, 11);
        assert_error!(device.zeros::<f32>([3, 4]).unwrap().write(&[0.0; 13]), Invalid, "3×4", 12, 13);
    }
}

#[test]
fn types_that_do_not_go_together_are_named() {
    let (a, b) = (Device::cpu().zeros::<bf16>([2, 2]).unwrap(), Device::cpu().zeros::<f16>([2, 2]).unwrap());
    assert_error!(Gemm::new(&a, &b).compute::<f32>(), Unsupported, "bf16 × f16");
    assert_error!(Gemm::new(&a, &a).compute::<f16>(), Unsupported, "bf16 × bf16 → f16", "f32");
}

#[test]
fn a_view_out_of_bounds_names_what_it_needs_and_what_there_is() {
    let mut data = [0.0f32; 30];
    assert_error!(View::from_slice(&data, [4, 8]), Invalid, "4×8", "needs 32", "has 30");
    assert_error!(ViewMut::from_slice(&mut data, Layout::from([5, 6]).at(1)), Invalid, "offset 1", "needs 31");
    for device in devices() {
        let mut matrix = device.zeros::<bf16>([5, 6]).unwrap();
        assert_error!(matrix.view_as(strided([5, 6], [7, 1], 0)), Invalid, "[7, 1]", "needs 34", "has 30");
        assert_error!(matrix.view_as_mut([31]), Invalid, "needs 31", "has 30");
        assert_error!(matrix.view().rows(2..6), Invalid, "rows 2..6", "0..5");
        assert_error!(matrix.view().columns(7..), Invalid, "columns 7..", "0..6");
        assert_error!(matrix.view_as([2, 3, 5]).unwrap().batch(2), Invalid, "2..3", "0..2");
    }
    // Both end within the memory if the arithmetic wraps.
    assert_error!(View::from_slice(&data, strided([5, 2], [1 << 62, 1], 0)), Invalid, "out of bounds");
    assert_error!(View::from_slice(&data, Layout::from([2, 2]).at(usize::MAX)), Invalid, "out of bounds");
}

#[test]
fn a_negative_stride_is_refused_by_name() {
    assert_error!(Layout::new(&[4, 8], &[8, -1]), Invalid, "axis 1", "negative stride -1", "copy");
}

#[test]
fn an_output_that_overlaps_itself_is_refused() {
    let (repeated, interleaved) = (strided([4, 8], [0, 1], 0), strided([4, 8], [7, 1], 0));
    assert_error!(ViewMut::from_slice(&mut [0.0f32; 32], repeated), Invalid, "[0, 1]", "overlaps itself");
    for device in devices() {
        let mut memory = device.zeros::<f32>([32]).unwrap();
        assert_error!(memory.view_as_mut(interleaved), Invalid, "4×8", "[7, 1]", "overlaps itself", "above 7");
        assert_error!(device.zeros::<f32>(interleaved), Invalid, "overlaps itself");
    }
}

#[test]
fn operands_on_different_devices_and_a_wrong_d_are_refused_even_after_a_call_that_was_right() {
    let [x, mut host, mut large] = [2, 2, 3].map(|side| Device::cpu().zeros::<f32>([side, side]).unwrap());
    Gemm::new(&x, &x).run(&mut host).unwrap();
    assert_error!(Gemm::new(&x, &x).run(&mut large), Invalid, "must be 2×2");
    for device in accelerators() {
        let mut a = device.zeros::<f32>([2, 2]).unwrap();
        assert_error!(Gemm::new(&x, &a).run(&mut host), Invalid, "B is on", device.id(), "cpu");
        assert_error!(Gemm::new(&x, &x).run(&mut a), Invalid, "D is on", device.id(), "cpu");
        assert_error!(Gemm::new(&a, &a).plus(1.0, &host).compute::<f32>(), Invalid, device.id(), "C is on cpu");
    }
}

#[test]
fn bad_plan_text_is_quoted_beside_what_would_do() {
    assert_error!("tiles=64x64x64".parse::<Plan>(), Invalid, "\"tiles\"", "stages");
    assert_error!("mma=magic".parse::<Plan>(), Invalid, "mma=magic", "wgmma");
    assert_error!("tile=64x64".parse::<Plan>(), Invalid, "tile=64x64", "3 whole numbers");
    assert_error!("split=2,split=3".parse::<Plan>(), Invalid, "split twice");
    assert_error!("stages".parse::<Plan>(), Invalid, "\"stages\"", "FIELD=VALUE");
    // Control characters are not echoed.
    assert_error!("tile=\u{1b}x256x64".parse::<Plan>(), Invalid, r"tile=\u{1b}x256x64");
    assert_error!("tile=8x8x8,tile=8\rx8x8".parse::<Plan>(), Invalid, r"8\rx8x8");
    // These would overflow a count of blocks or bytes.
    for text in ["teams=4096,cluster=4096x4096", "teams=4096,pad=4096"] {
        assert_error!(text.parse::<Plan>(), Invalid, "teams=4096", "the most is 32");
    }
}

#[test]
fn an_impossible_plan_or_target_is_named_and_leaves_the_output_alone() {
    for device in devices() {
        let a = device.zeros::<f32>([8, 8]).unwrap();
        let mut d = device.upload(&[7.0f32; 64], [8, 8]).unwrap();
        assert_error!(Gemm::new(&a, &a).plan("mma=wgmma".parse().unwrap()).run(&mut d), Unsupported, "wgmma");
        let foreign = if matches!(device.id(), DeviceId::Cuda(_)) { Target::OpenCl } else { Target::Sm90a };
        assert_error!(Gemm::new(&a, &a).target(foreign).run(&mut d), Unsupported, foreign);
        assert_eq!(d.to_vec().unwrap(), [7.0; 64], "{device}");
    }
}

#[test]
fn without_drivers_opening_fails_and_the_cpu_is_best() {
    let no_vendors = tempfile::tempdir().unwrap();
    isolated(
        |child| {
            child.env("CUDA_VISIBLE_DEVICES", "").env("OCL_ICD_VENDORS", no_vendors.path());
            child.env("VK_DRIVER_FILES", no_vendors.path().join("none.json"));
            child.env_remove("OCL_ICD_FILENAMES").env("ZE_ENABLE_ALT_DRIVERS", no_vendors.path().join("none"))
        },
        || {
            let apis = [(DeviceId::Cuda(0), "cuda", cfg!(cuda)), (DeviceId::OpenCl(0), "opencl", cfg!(opencl))];
            for (id, api, built) in apis {
                let error = Device::open(id).unwrap_err();
                let text = error.to_string();
                match error {
                    Error::NoDriver(_) if built => assert!(text.to_lowercase().contains(api), "{text}"),
                    Error::Unsupported(_) if !built => assert!(text.contains(&format!("feature {api:?}")), "{text}"),
                    _ => panic!("opening {id} gave {error:?}"),
                }
                let candidate =
                    anygemm::diagnostics::survey().into_iter().find(|candidate| candidate.id == id).unwrap();
                assert_eq!(candidate.passed_over, Some(text));
            }
            assert_eq!(Device::best().unwrap(), Device::cpu());
        },
    );
}

#[test]
fn a_device_past_the_last_is_named() {
    for device in accelerators() {
        let id: DeviceId = device.id().to_string().replace(":0", ":99").parse().unwrap();
        assert_error!(Device::open(id), NoDriver, id);
    }
}

#[test]
fn too_little_memory_names_the_bytes_and_the_device_still_works() {
    // 2⁵⁰ bytes: more than an address space, so that no system grants it on credit.
    let side = 1 << 24;
    for device in devices() {
        assert_error!(device.zeros::<f32>([side, side]), OutOfMemory, device.id(), 1_u64 << 50, "smaller");
        assert_error!(device.zeros::<f32>([usize::MAX, usize::MAX]), OutOfMemory, device.id());
        let one = device.zeros::<f32>([1, 1]).unwrap();
        let column = one.view().broadcast(&[side, 1]).unwrap();
        assert_error!(matmul(column, column.t()), OutOfMemory, device.id(), 1_u64 << 50);
        if let (DeviceId::Cuda(_), Some(bytes)) = (device.id(), device.memory()) {
            assert_error!(device.zeros::<f32>([bytes as usize]), OutOfMemory, device.id(), 4 * bytes);
        }
        Case::dense([72, 40, 64], 0).check::<f32, f32>(&[device]);
    }
}
