//! Runs cases in many ways at once: on each site, under each plan.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use anygemm::Error;
use testkit::Case;
use testkit::needs::{runs_slow_cases, skip};

use crate::sites::{Site, in_parallel};

/// OpenCL compiles slowly, so without `ANYGEMM_FULL` each of its sites takes one job in so many, and at least one.
const OPENCL_SHARE: usize = 6;

#[derive(Clone)]
pub struct Way {
    pub site: Site,
    pub plan: String,
    /// Whether the plan need not exist for the case.
    pub optional: bool,
    /// Whether a case that needs padding runs without it too, which must be a fault.
    pub strict: bool,
}

impl Way {
    pub fn new(site: &Site, plan: &str) -> Self {
        Self { site: site.clone(), plan: plan.into(), optional: false, strict: true }
    }
}

/// Checks each case in each of the ways that `ways` gives for it and its number.
pub fn check_ways(cases: &[Case], ways: &dyn Fn(&Case, usize) -> Vec<Way>) {
    let (cases, mut jobs) = (Vec::from_iter(cases.iter().cloned().map(Case::solved)), Vec::new());
    for (number, case) in cases.iter().enumerate() {
        jobs.extend(ways(case, number).into_iter().map(|way| (case, way)));
    }
    let (all, mut seen) = (jobs.clone(), HashMap::new());
    jobs.retain(|(_, Way { site, .. })| {
        let number = seen.entry(site.target).or_insert(0);
        *number += usize::from(site.is_opencl());
        !site.is_opencl() || *number % OPENCL_SHARE == 1
    });
    if jobs.len() < all.len() && runs_slow_cases() {
        jobs = all;
    }
    let refused = AtomicUsize::new(0);
    in_parallel(&jobs, |(case, Way { site, plan, optional, strict })| {
        let fault = match site.call(case, plan) {
            Err(Error::Unsupported(_)) if *optional => {
                refused.fetch_add(1, Ordering::Relaxed);
                None
            }
            Err(Error::Unsupported(why)) if why.contains("device-wide atomics") => return skip(why),
            Err(error) => Some(error.to_string()),
            Ok(outcome) => case.fault(&outcome),
        };
        assert!(fault.is_none(), "on {site} with [{plan}]: {}\n{case}", fault.unwrap_or_default());
        if case.padding && *strict {
            let error = site.apart().call(&Case { padding: false, ..Case::clone(case) }, plan).err();
            let is_refused = *optional && matches!(error, Some(Error::Unsupported(_)));
            assert!(is_refused || matches!(error, Some(Error::Fault(_))), "on {site} with [{plan}]: {error:?}\n{case}");
        }
    });
    if let refused @ 1.. = refused.into_inner() {
        skip(format!("{refused} of {} runs, whose forced plans do not exist for their problems", jobs.len()));
    }
}
