//! Tuning and explanations. A process has one tuning file, so each test that tunes runs in a process of its own.

use anygemm::{Device, Gemm, Output, Plan};
use testkit::assert_error;
use testkit::child::isolated;
use testkit::needs::{accelerators, cuda};

/// Leaves a few kernels to compile.
fn narrow() -> Plan {
    "mma=fma,copy=load,tile=16x16x16,warps=2x2,teams=1,swap=0,split=1,persistent=0".parse().unwrap()
}

fn without_a_file(body: impl FnOnce()) {
    isolated(|child| child.env("ANYGEMM_TUNING_FILE", ""), body);
}

#[test]
fn tuning_leaves_the_output_alone_and_changes_only_later_calls() {
    without_a_file(|| {
        for device in accelerators() {
            let (a, rows) = (device.upload(&[1.0f32; 32], [2, 16]).unwrap(), device.upload(&[2, 0], [2]).unwrap());
            let mut d = device.upload(&[7.0f32; 7], [7]).unwrap();
            let place = anygemm::Layout::from([3, 2]).at(1);
            let gemm = Gemm::new(&a, a.t()).accumulate(1.0).scatter_rows(&rows).plan(narrow());
            let before = gemm.prepare_for(d.view_as_mut(place).unwrap()).unwrap();
            assert!(!before.explain().unwrap().tuned);

            let tuned = gemm.tune_for(d.view_as_mut(place).unwrap()).unwrap();
            assert_eq!(d.to_vec().unwrap(), [7.0; 7]);
            assert!(tuned.time <= tuned.default_time && tuned.file.is_none(), "{tuned:?}");
            assert_eq!(before.plan(), tuned.default_plan);
            let after = gemm.prepare_for(d.view_as_mut(place).unwrap()).unwrap().explain().unwrap();
            assert!(after.tuned && after.plan == tuned.plan, "{after}");
            gemm.run(d.view_as_mut(place).unwrap()).unwrap();
            assert_eq!(d.to_vec().unwrap(), [7.0, 23.0, 23.0, 7.0, 7.0, 23.0, 23.0]);
        }
    });
}

#[test]
fn tuning_writes_through_none_of_the_callers_pointers() {
    let Some(device) = cuda() else { return };
    without_a_file(|| {
        let (a, d) = (device.upload(&[1.0f32; 32], [2, 16]).unwrap(), device.upload(&[7.0f32; 4], [2, 2]).unwrap());
        let mut pointers = device.upload(&[d.view().address().unwrap()], [1]).unwrap();
        // SAFETY: the one pointer is to a matrix that outlives the call, and that nothing else uses.
        let output = unsafe { Output::from_pointers::<f32>(&mut pointers, [2, 2], 16) }.unwrap();
        Gemm::new(a.view_as([1, 2, 16]).unwrap(), a.t()).plan(narrow()).tune_for(output).unwrap();
        assert_eq!(d.to_vec().unwrap(), [7.0; 4]);
    });
}

#[test]
fn another_file_takes_effect_at_once_and_its_refused_plan_is_explained() {
    without_a_file(|| {
        for device in accelerators() {
            let (folder, a) = (tempfile::tempdir().unwrap(), device.upload(&[1.0f32; 1024], [64, 16]).unwrap());
            let (path, gemm) = (folder.path().join("plans.txt"), Gemm::new(&a, a.t()).plan(narrow()));
            anygemm::use_tuning_file(Some(&path)).unwrap();
            let tuned = gemm.tune().unwrap();
            assert_eq!((tuned.file.as_ref(), gemm.prepare().unwrap().plan()), (Some(&path), tuned.plan));

            let text = std::fs::read_to_string(&path).unwrap();
            let explain = |stored| {
                std::fs::write(&path, text.replace(&tuned.plan.to_string(), stored)).unwrap();
                anygemm::use_tuning_file(Some(&path)).unwrap();
                gemm.prepare().unwrap().explain().unwrap()
            };
            // What the caller fixed outranks the file.
            let plan = explain("raster=3,tile=32x32x16").plan.to_string();
            assert!(plan.contains("raster=3,") && plan.contains("tile=16x16x16"), "{plan}");
            let refused = explain("stages=9");
            assert!(!refused.tuned && refused.plan == tuned.default_plan, "{refused}");
            assert!(refused.dropped[0].reason.contains("the tuned plan is refused"), "{refused}");

            std::fs::write(&path, "anygemm-tuning 2").unwrap();
            assert_error!(gemm.tune(), TuningFile, "plans.txt", "version 2");
        }
    });
}

#[test]
#[cfg(unix)]
fn a_link_to_a_tuning_file_that_does_not_exist_yet_stays() {
    without_a_file(|| {
        for device in accelerators().into_iter().take(1) {
            let (folder, a) = (tempfile::tempdir().unwrap(), device.upload(&[1.0f32; 32], [2, 16]).unwrap());
            let (link, real) = (folder.path().join("link.txt"), folder.path().join("real.txt"));
            std::os::unix::fs::symlink("real.txt", &link).unwrap();
            anygemm::use_tuning_file(Some(&link)).unwrap();
            let tuned = Gemm::new(&a, a.t()).plan(narrow()).tune().unwrap();
            assert!(link.is_symlink() && std::fs::read_to_string(real).unwrap().contains(&tuned.plan.to_string()));
        }
    });
}

#[test]
fn an_explanation_tells_why_others_lost_and_what_a_layout_costs() {
    for device in accelerators() {
        let (a, mut d) = (device.zeros::<f32>([96, 64]).unwrap(), device.zeros::<f32>([96, 96]).unwrap());
        let explain =
            |fixed: &str| Gemm::new(&a, a.t()).plan(fixed.parse().unwrap()).prepare().unwrap().explain().unwrap();
        let explanation = explain("store=direct");
        let slower: Vec<_> = explanation.dropped.iter().map_while(|dropped| dropped.predicted).collect();
        assert!(slower.is_sorted() && slower[slower.len() / 10] > explanation.predicted, "{explanation}");
        for (time, dropped) in slower.iter().zip(&explanation.dropped) {
            // The times are rounded to nanoseconds.
            let is_overruled = dropped.reason.contains("but a closer estimate");
            assert!(*time == explanation.predicted || is_overruled == (*time < explanation.predicted), "{dropped:?}");
        }
        assert!(explanation.dropped.iter().all(|dropped| dropped.plan != explanation.plan));
        let ranked = Gemm::new(&a, a.t()).plan("store=direct".parse().unwrap()).plans_for(&mut d, 3).unwrap();
        assert_eq!((ranked.len(), ranked[0]), (3, explanation.plan));

        if matches!(device.id(), anygemm::DeviceId::Vulkan(_)) {
            assert_eq!((explanation.read_conflicts, explanation.write_conflicts), (None, None));
            continue;
        }
        let crowded = explain("mma=fma,copy=load,tile=32x32x32,swizzle=0,pad=0");
        assert!(crowded.read_conflicts.unwrap() > 1.0, "{crowded}");
        assert_eq!(explain("mma=fma,copy=load,tile=32x32x32,swizzle=128").read_conflicts, Some(1.0));
        let wide = explain("mma=fma,copy=load,warps=4x2");
        let reason = "must be a multiple of 16x16";
        assert!(wide.dropped.iter().any(|one| one.predicted.is_none() && one.reason.contains(reason)), "{wide}");
    }
}

#[test]
fn the_cpu_has_nothing_to_tune_or_explain() {
    let a = Device::cpu().zeros::<f32>([4, 4]).unwrap();
    assert_error!(Gemm::new(&a, &a).tune(), Unsupported, "the CPU", "no plans");
    assert_error!(Gemm::new(&a, &a).prepare().unwrap().explain(), Unsupported, "the CPU");
}
