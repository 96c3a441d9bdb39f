//! What version 0.1 had here, and is now in `hardtack-platform`.

pub use hardtack_platform::{
    Cpu, Cpus, DEVICE_BELL, DISK_BELL, DiskInterrupt, IO_BELL, Interrupt, Job, MAX_CPUS, Machine,
    Microcode, Origin, Outlets, Power, Screen, Serial, Speed, code_and_constants, fatal,
    gather_entropy, halt, next_look, nmis, panicked, pci, read_cmos, say,
};
