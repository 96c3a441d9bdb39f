//! The host of the stock appliance.

#![no_std]
#![no_main]

#[cfg(all(feature = "svm", feature = "vmx"))]
hardtack::main!(backends: [hardtack::Svm, hardtack::Vmx]);
#[cfg(not(feature = "vmx"))]
hardtack::main!(backends: [hardtack::Svm]);
#[cfg(not(feature = "svm"))]
hardtack::main!(backends: [hardtack::Vmx]);
