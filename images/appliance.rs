//! The stock appliance.
fn main() {}
