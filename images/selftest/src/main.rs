//! The host of the self-test image.

#![no_std]
#![no_main]

hardtack_selftest::main!(backends: [hardtack::Svm, hardtack::Vmx]);
