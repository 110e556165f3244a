//! The prepared call: what it may be run on and rebound to, and what it refuses.

use anygemm::{Gemm, Layout, Plan, bf16, f16};
use testkit::needs::{accelerators, devices};
use testkit::{Case, Host, assert_error, assert_same, split_plans, strided};

const SIZES: [usize; 3] = [72, 40, 64];

#[test]
fn a_prepared_gemm_accumulates_once_for_each_run() {
    let case = Case::dense(SIZES, 0).accumulate(1.0);
    let expected = case.clone().alpha(3.0).expected().elements::<f32>();
    for device in devices() {
        let (a, b) = (case.a.upload::<bf16>(&device), case.b.upload::<bf16>(&device));
        let mut d = case.d.upload::<f32>(&device);
        let prepared = Gemm::new(&a, &b).accumulate(1.0).prepare_for(&mut d).unwrap();
        assert_same(&d.to_vec().unwrap(), &case.d.elements(), format!("{device}, before any run"));
        (0..3).for_each(|_| prepared.run(&mut d).unwrap());
        assert_same(&d.to_vec().unwrap(), &expected, &device);
    }
}

#[test]
fn rebinding_takes_the_new_operands_alpha_and_beta() {
    let first = Case::dense(SIZES, 0).alpha(2.0).plus(1.0, Host::integers([40], 5));
    let second = Case::dense(SIZES, 1).alpha(-0.5).plus(4.0, Host::integers([40], 6));
    for device in devices() {
        let upload =
            |case: &Case| [&case.a, &case.b, case.c.as_ref().unwrap()].map(|host| host.upload::<bf16>(&device));
        let ([a, b, c], [x, y, z]) = (upload(&first), upload(&second));
        let original = Gemm::new(&a, &b).alpha(first.alpha.re).plus(first.beta.re, &c).prepare().unwrap();
        let rebound = original.rebind(Gemm::new(&x, &y).alpha(second.alpha.re).plus(second.beta.re, &z)).unwrap();
        assert_eq!(rebound.plan(), original.plan());
        for (prepared, case) in [(&original, &first), (&rebound, &second), (&original, &first)] {
            let mut d = case.d.upload::<bf16>(&device);
            prepared.run(&mut d).unwrap();
            assert_same(&d.to_vec().unwrap(), &case.expected().elements(), &device);
        }
    }
}

#[test]
fn an_unbound_gemm_outlives_its_operands_and_accepts_better_aligned_ones() {
    let case = Case::dense(SIZES, 0);
    for device in devices() {
        let unbound = {
            let (a, b) = (device.zeros::<bf16>([72 * 64 + 1]).unwrap(), device.zeros::<bf16>([64, 40]).unwrap());
            Gemm::new(a.view_as(Layout::from([72, 64]).at(1)).unwrap(), &b).prepare().unwrap().unbind()
        };
        let [a, b, mut d] = [&case.a, &case.b, &case.d].map(|host| host.upload::<bf16>(&device));
        unbound.bind(Gemm::new(&a, &b)).unwrap().run(&mut d).unwrap();
        assert_same(&d.to_vec().unwrap(), &case.expected().elements(), &device);
    }
}

#[test]
fn rebinding_refuses_what_the_kernel_was_not_made_for() {
    for device in devices() {
        let memory = device.zeros::<bf16>([8192]).unwrap();
        let view = |layout: Layout| memory.view_as(layout).unwrap();
        let (a, b) = (view([72, 64].into()), view([64, 40].into()));
        let prepared = Gemm::new(a, b).prepare().unwrap();

        assert_error!(prepared.rebind(Gemm::new(a.rows(..64).unwrap(), b)), Invalid, "for A", "[72, 64]", "[64, 64]");
        assert_error!(prepared.rebind(Gemm::new(a, view(strided([64, 40], [48, 1], 0)))), Invalid, "for B", 48);
        assert_error!(prepared.rebind(Gemm::new(view(Layout::from([72, 64]).at(1)), b)), Invalid, "for A", "align");
        assert_error!(prepared.rebind(Gemm::new(a, b).alpha(2.0)), Invalid, "alpha = 1");
        assert_error!(prepared.rebind(Gemm::new(a, b).accumulate(1.0)), Invalid, "beta = 0");
        let (x, y) = (device.zeros::<f16>([72, 64]).unwrap(), device.zeros::<f16>([64, 40]).unwrap());
        assert_error!(prepared.rebind(Gemm::new(&x, &y)), Invalid, "for A", "bf16", " f16");
    }
}

#[test]
fn a_prepared_gemm_refuses_another_kind_of_output_and_leaves_it_alone() {
    for device in devices() {
        let (a, b) = (device.zeros::<bf16>([72, 64]).unwrap(), device.zeros::<bf16>([64, 40]).unwrap());
        let prepared = Gemm::new(&a, &b).prepare().unwrap();
        let sevens = Host::filled([72, 40], 7.0);
        let (mut wide, mut narrow) = (sevens.upload::<f32>(&device), sevens.upload::<bf16>(&device));

        assert_error!(prepared.run(&mut wide), Invalid, "for D", "bf16", "f32", "prepare_for");
        assert_error!(prepared.run(narrow.view_as_mut(Layout::from([40, 72]).t()).unwrap()), Invalid, "prepare_for");
        assert_same(&wide.to_vec().unwrap(), &sevens.elements(), &device);
        assert_same(&narrow.to_vec().unwrap(), &sevens.elements(), &device);
    }
}

#[test]
fn a_prepared_gemm_stays_on_its_device() {
    let host = anygemm::Device::cpu().zeros::<f32>([8, 8]).unwrap();
    let prepared = Gemm::new(&host, &host).prepare().unwrap();
    for device in accelerators() {
        let mut other = device.zeros::<f32>([8, 8]).unwrap();
        assert_error!(prepared.rebind(Gemm::new(&other, &other)), Invalid, "cpu", device.id());
        assert_error!(prepared.run(&mut other), Invalid, "cpu", device.id());
    }
}

#[test]
fn a_partial_plan_is_completed_and_the_complete_plan_gives_itself() {
    for device in accelerators() {
        let (a, b) = (device.zeros::<f16>([64, 2048]).unwrap(), device.zeros::<f16>([2048, 64]).unwrap());
        for partial in split_plans(&device) {
            let prepared = Gemm::new(&a, &b).plan(partial.parse().unwrap()).prepare().unwrap();
            let text = prepared.plan().to_string();
            assert!(partial.split(',').all(|field| text.split(',').any(|given| given == field)), "{device}: {text}");
            assert!(text.contains("tile="), "{device}: {text}");
            // A cluster adds up in its own shared memory.
            assert_eq!(prepared.workspace() == 0, text.contains("fixup=cluster"), "{device}: {text}");

            let complete: Plan = text.parse().unwrap();
            assert_eq!(Gemm::new(&a, &b).plan(complete).prepare().unwrap().plan(), complete, "{device}");
        }
    }
}
