//! When, and to which thread, a GPU reports a fault.

use std::time::{Duration, Instant};

use anygemm::{Gemm, Matrix, Result};
use testkit::assert_error;

use crate::sites::Site;

/// A device of its own, and a gather of one row from a table of one.
struct Gather {
    table: Matrix<f32>,
    rows: Matrix<i32>,
    site: Site,
}

impl Gather {
    fn on_each_gpu() -> impl Iterator<Item = Self> {
        Site::all_apart().into_iter().filter(|site| site.device.target().is_some()).map(|site| {
            let (table, rows) = (site.device.upload(&[3.0], [1, 1]), site.device.upload(&[0, 1, 2], [3]));
            Self { site, table: table.unwrap(), rows: rows.unwrap() }
        })
    }

    fn gemm(&self, row: usize) -> Gemm<'_> {
        let rows = self.rows.view_as(anygemm::Layout::from([1]).at(row)).unwrap();
        self.site.quick(Gemm::new(self.table.gather_rows(rows), &self.table))
    }

    fn queue(&self, row: usize) -> Result<Matrix<f32>> {
        self.gemm(row).compute()
    }
}

#[test]
fn a_fault_comes_from_the_next_wait_once_and_the_device_stays_usable() {
    for gather in Gather::on_each_gpu() {
        for row in [1, 2, 1] {
            gather.queue(row).expect("queueing does not wait");
            assert_error!(gather.site.device.synchronize(), Fault, "an earlier call", format!("row {row} of A"));
            assert_eq!(gather.queue(0).and_then(|d| d.to_vec()), Ok(vec![9.0]), "{}", gather.site);
        }
    }
}

#[test]
fn a_program_that_never_waits_hears_of_a_fault_from_a_later_call() {
    for gather in Gather::on_each_gpu() {
        let start = Instant::now();
        gather.queue(1).unwrap();
        let failed = std::iter::repeat_with(|| gather.queue(0).map(|_| std::thread::sleep(Duration::from_millis(1))))
            .find(|queued| queued.is_err() || start.elapsed().as_secs() > 60);
        assert_error!(failed.unwrap(), Fault, "row 1 of A");
        assert_eq!(gather.site.device.synchronize(), Ok(()));
    }
}

#[test]
fn a_fault_reaches_the_first_thread_to_wait_and_also_the_one_that_called() {
    for gather in Gather::on_each_gpu() {
        let d = gather.queue(1).unwrap();
        let elsewhere = || std::thread::scope(|scope| scope.spawn(|| d.to_vec()).join().unwrap());
        assert_error!(elsewhere(), Fault, "row 1 of A");
        assert!(elsewhere().is_ok());
        assert_error!(d.to_vec(), Fault, "row 1 of A");
        assert_eq!(gather.site.device.synchronize(), Ok(()));
    }
}

#[cfg(opencl)]
#[test]
fn an_event_reports_a_fault() {
    for gather in Gather::on_each_gpu().filter(|gather| gather.site.device.record().is_ok()) {
        gather.queue(1).unwrap();
        assert_error!(gather.site.device.record().unwrap().wait(), Fault, "row 1 of A");
    }
}
