//! The host of the self-test image.

#![no_std]
#![no_main]

hardtack_selftest::main!(backends: [hardtack::parts::Svm, hardtack::parts::Vmx]);
