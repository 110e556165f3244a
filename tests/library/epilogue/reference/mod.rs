//! What an epilogue may give, computed in f64 without any of the library's code. Each value is an interval that holds
//! every result that the stated accuracy allows, and it is a single point wherever that result is exact.

pub mod functions;
pub mod span;
pub mod table;
