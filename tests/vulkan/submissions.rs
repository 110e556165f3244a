//! How calls reach the queue.

use anygemm::ash::vk;
use anygemm::{Expr, Gemm, Precision, Target};
use testkit::{assert_error, child, events, needs};

use crate::caller::{Caller, SPY, Spy};
use crate::{ones, works};

#[test]
fn calls_share_submissions_while_the_gpu_is_busy_and_keep_their_order() {
    if needs::vulkan().is_none() {
        return;
    }
    child::alone(|| {
        let (events, device) = (events::record(), needs::vulkan().unwrap());
        let (large, x, mut sum) = (ones(&device, 512), ones(&device, 8), ones(&device, 8));
        let small = Gemm::new(&x, &x).accumulate(1.0).prepare().unwrap();
        let _busy = Gemm::new(&large, &large).precision(Precision::Native).compute::<f32>().unwrap();
        let before = events.count("submitted");
        (0..300).for_each(|_| small.run(&mut sum).unwrap());
        assert_eq!(sum.to_vec().unwrap(), [2401.0; 64]);
        assert!((1..150).contains(&(events.count("submitted") - before)), "{}", events.count("submitted"));
    });
}

#[test]
fn a_long_product_is_cut_into_submissions_and_a_long_grid_into_dispatches() {
    let Some(caller) = Caller::new() else { return };
    let device = caller.lend();
    if device.target() != Some(Target::VulkanLavapipe) {
        return needs::skip("its sizes are for lavapipe");
    }
    let dispatched = |gemm: Gemm<'_>, plan: &str, sum: f32| {
        let gemm = gemm.plan(plan.parse().unwrap());
        SPY.with_borrow_mut(|spy| spy.submitted.clear());
        assert!(gemm.compute::<f32>().unwrap().to_vec().unwrap().iter().all(|&found| found == sum));
        Vec::from_iter(SPY.take().submitted.into_iter().filter(|dispatches| !dispatches.is_empty()))
    };
    let x = ones(&device, 768);
    let submitted = dispatched(Gemm::new(&x, &x), "tile=32x32x16,split=1,repack=none", 768.0);
    assert!(submitted.len() > 1 && submitted.concat().iter().sum::<u32>() == 24 * 24, "{submitted:?}");
    let many = device.upload(&[3.0_f32; 70_000], [70_000, 1, 1]).unwrap();
    let blocks = dispatched(Gemm::new(&many, &many), "tile=8x8x8,warps=1x1,teams=1", 9.0).concat();
    assert!(blocks.iter().all(|&blocks| blocks < 1 << 16) && blocks.iter().sum::<u32>() == 70_000, "{blocks:?}");
}

#[test]
fn arguments_that_outgrow_the_push_constants_reach_each_call() {
    let Some(device) = needs::vulkan() else { return };
    let (x, mut sum) = (ones(&device, 8), device.zeros::<f32>([8, 8]).unwrap());
    let inputs = [(); 7].map(|()| ones(&device, 8));
    // The calls' arguments differ, and fill several batches' room for them.
    for call in 0..600 {
        let gemm = Gemm::new(&x, &x).accumulate(1.0).plan("split=1".parse().unwrap());
        let gemm =
            gemm.epilogue(|acc| inputs.iter().fold(acc, |sum, input| sum + Expr::from(input) * (call as f32 + 0.5)));
        gemm.run(&mut sum).unwrap();
    }
    assert_eq!(sum.to_vec().unwrap(), [600.0 * 8.0 + 7.0 * 600.0 * 300.0; 64]);
}

#[test]
fn a_lost_device_is_said_by_every_later_call() {
    let Some(caller) = Caller::new() else { return };
    let losses: [fn(&mut Spy); 3] = [
        |spy| spy.refusal = Some(vk::Result::ERROR_DEVICE_LOST),
        |spy| spy.refusal = Some(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY),
        |spy| spy.has_wild_counts = true,
    ];
    for lose in losses {
        let device = caller.lend();
        works(&device);
        let x = ones(&device, 8);
        SPY.with_borrow_mut(lose);
        let product = anygemm::matmul(&x, &x).and_then(|product| product.to_vec());
        assert_error!(product, Driver, "vulkan:", "is lost", "start the program again");
        SPY.take();
        assert_error!(device.synchronize(), Driver, "is lost");
        assert_error!(x.to_vec(), Driver, "is lost");
    }
}
