//! No result is silently wrong: whole numbers are exact or a fault, and a fault reaches the caller.

mod indices;
mod integers;
mod random;
mod reporting;
