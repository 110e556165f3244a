//! Runs the real binary as a user does. The tests make their own data, and take the binary from `ANYGEMM_BIN` if that
//! is set, so that they also run on a machine without the checkout.

mod ablate;
mod bench;
mod calibrate;
mod conversions;
mod destinations;
mod emit;
mod epilogue;
mod files;
mod harness;
mod help;
mod indexed;
mod integers;
mod intel;
mod multiply;
mod problem_files;
mod profile;
mod quantised;
mod refusals;
mod replay;
mod shapes;
mod sweep;
mod tune;
mod types;
mod verify;
