//! Decodes exit codes into vendor-neutral exits. Those that need no policy are handled here.

use hardtack_cpu::spec::vector;
use hardtack_cpu::{Exception, Exit, PortAccess, Vcpu, code};
use hardtack_emulate::{CodeSize, CrAccess, CrOperation, decode_cr, length_of, opcode};
use hardtack_types::{GuestPhysAddr, GuestVirtAddr, Width, low16};

use crate::SvmVcpu;
use crate::events::NmiMask;
use crate::features::Feature;
use crate::spec::{event, exit, fault, ioio};

/// Intercepted for every guest, less two in the [direct profile](crate::direct). The host's safety rests on all but CPUID, VMMCALL and #UD. #DB and
/// #AC are here because a guest could make their delivery loop for ever.
pub(crate) const INTERCEPTS: [u32; 30] = [
    exit::WRITE_CR4,
    exit::WRITE_CR8,
    exit::DEBUG,
    exit::INVALID_OPCODE,
    exit::ALIGNMENT_CHECK,
    exit::MACHINE_CHECK,
    exit::INTR,
    exit::NMI,
    exit::SMI,
    exit::INIT,
    exit::RDPMC,
    exit::CPUID,
    exit::RSM,
    exit::INVD,
    exit::INVLPGA,
    exit::IOIO,
    exit::MSR,
    exit::SHUTDOWN,
    exit::VMRUN,
    exit::VMMCALL,
    exit::VMLOAD,
    exit::VMSAVE,
    exit::STGI,
    exit::CLGI,
    exit::SKINIT,
    exit::WBINVD,
    exit::MONITOR,
    exit::MWAIT,
    exit::XSETBV,
    exit::RDPRU,
];

impl SvmVcpu {
    /// Gives `handle` the exit, unless the guest can go straight back in. Each frequent exit has a
    /// call of its own, which is compiled down to its one case.
    #[inline(always)]
    pub(crate) fn decode(
        &mut self,
        code: u32,
        mut handle: impl FnMut(&mut Self, Exit) -> Option<Exit>,
    ) -> Option<Exit> {
        if matches!(self.nmi, NmiMask::SteppingIret { .. }) && self.end_iret_step(code) {
            return handle(self, Exit::NmiWindow);
        }
        match code {
            exit::INTR => {
                self.choose_halt_intercept();
                handle(self, Exit::HostEvent)
            }
            exit::CPUID => {
                self.find_next_rip(opcode::CPUID)?;
                handle(self, Exit::Cpuid)
            }
            exit::VMMCALL => {
                self.find_next_rip(opcode::VMMCALL)?;
                handle(self, Exit::Hypercall)
            }
            exit::MSR if self.vmcb.exit_info1 & 1 != 0 => {
                self.find_next_rip(opcode::WRMSR)?;
                handle(self, Exit::WriteMsr)
            }
            exit::HLT | exit::IDLE_HLT => {
                self.choose_halt_intercept();
                self.find_next_rip(opcode::HLT)?;
                handle(self, Exit::Halt)
            }
            exit::IOIO => {
                let access = self.port_access();
                handle(self, Exit::Port(access))
            }
            exit::NESTED_PAGE_FAULT => {
                let exit = self.nested_page_fault();
                handle(self, exit)
            }
            _ => {
                let exit = self.decode_rare(code)?;
                handle(self, exit)
            }
        }
    }

    #[inline(never)]
    fn decode_rare(&mut self, code: u32) -> Option<Exit> {
        match code {
            exit::NMI | exit::SMI | exit::INIT => return Some(Exit::HostEvent),
            exit::MACHINE_CHECK => return Some(Exit::MachineCheck),
            exit::SHUTDOWN => return Some(Exit::Shutdown),
            exit::PAUSE => return Some(Exit::Spinning),
            exit::MSR => return self.find_next_rip_slow(opcode::RDMSR).map(|()| Exit::ReadMsr),
            exit::XSETBV => return self.find_next_rip_slow(opcode::XSETBV).map(|()| Exit::Xsetbv),
            exit::READ_CR4 | exit::WRITE_CR4 | exit::WRITE_CR8 => return self.move_cr(code),
            exit::INVALID_OPCODE => return self.invalid_opcode(),
            exit::IRET => return self.iret(),
            exit::BUS_LOCK => {
                self.vmcb.set_bus_lock_counter(1);
                return Some(Exit::BusLock);
            }
            // Delivering either can raise it again before the CPU looks for a host interrupt.
            exit::DEBUG | exit::ALIGNMENT_CHECK => {
                match code {
                    // The CPU has updated DR6 already.
                    exit::DEBUG => self.inject_exception(vector::DB, None),
                    _ => self.inject_exception(vector::AC, Some(0)),
                }
                return Some(Exit::HostEvent);
            }
            exit::INVD | exit::WBINVD if self.vmcb.cpl != 0 => {
                self.raise(Exception::GeneralProtection);
            }
            // Every device of a guest is cache-coherent, so there is nothing to flush.
            exit::INVD | exit::WBINVD => {
                let opcode = if code == exit::INVD { opcode::INVD } else { opcode::WBINVD };
                self.find_next_rip_slow(opcode)?;
                self.skip();
            }
            exit::RDPMC => self.raise(Exception::GeneralProtection),
            exit::RSM | exit::INVLPGA | exit::MONITOR | exit::MWAIT | exit::RDPRU => {
                self.raise(Exception::InvalidOpcode);
            }
            exit::VMRUN | exit::VMLOAD..=exit::SKINIT => self.raise(Exception::InvalidOpcode),
            _ => return Some(Exit::Unknown(self.vmcb.exit_code)),
        }
        None
    }

    /// Sets `next_rip` to the end of the intercepted instruction. Prefixes are legal on all of
    /// them, so without next-RIP save (NRIPS) that means fetching it. If `opcode` is no longer
    /// there, this returns `None` and the guest retries.
    #[inline(always)]
    fn find_next_rip(&mut self, opcode: &[u8]) -> Option<()> {
        if self.features.contains(Feature::NEXT_RIP) {
            self.next_rip = self.vmcb.next_rip;
            return Some(());
        }
        let rip = self.vmcb.rip;
        if self.code_size() == CodeSize::Bits64
            && self.paging().finds_bare(self.memory, GuestVirtAddr(rip), opcode)
        {
            self.next_rip = rip.wrapping_add(opcode.len() as u64);
            return Some(());
        }
        self.find_next_rip_slow(opcode)
    }

    /// The slow path of [`Self::find_next_rip`], which decodes prefixes.
    #[cold]
    fn find_next_rip_slow(&mut self, opcode: &[u8]) -> Option<()> {
        self.next_rip = if self.features.contains(Feature::NEXT_RIP) {
            self.vmcb.next_rip
        } else {
            let length = length_of(&self.instruction()?, self.code_size(), opcode);
            let length = length.or_else(|| self.retry())?;
            self.rip_after(length)
        };
        Some(())
    }

    #[inline(always)]
    fn port_access(&mut self) -> PortAccess {
        let info = self.vmcb.exit_info1;
        self.next_rip = self.vmcb.exit_info2;
        PortAccess {
            port: low16(info >> ioio::PORT_SHIFT),
            width: match info & (ioio::BYTE | ioio::WORD) {
                ioio::BYTE => Width::Byte,
                ioio::WORD => Width::Word,
                _ => Width::Dword,
            },
            write: info & ioio::IN == 0,
            string: info & ioio::STRING != 0,
        }
    }

    #[inline(always)]
    fn nested_page_fault(&self) -> Exit {
        let (info, at) = (self.vmcb.exit_info1, GuestPhysAddr(self.vmcb.exit_info2));
        if info & (fault::FETCH | fault::TABLE_WALK) | self.vmcb.exit_int_info & event::VALID != 0 {
            return Exit::NotRam(at);
        }
        Exit::Mmio { at, write: info & fault::WRITE != 0 }
    }

    fn move_cr(&mut self, code: u32) -> Option<Exit> {
        let decoded = decode_cr(&self.instruction()?, self.code_size());
        let CrAccess { length, cr, operation } = decoded.ok().or_else(|| self.retry())?;
        self.next_rip = self.rip_after(length);
        match (code, cr, operation) {
            (exit::WRITE_CR4, 4, CrOperation::Write(from)) => {
                Some(Exit::WriteCr4(from.read(&self.registers)))
            }
            (exit::WRITE_CR8, 8, CrOperation::Write(from)) => {
                Some(Exit::WriteCr8(from.read(&self.registers)))
            }
            (exit::READ_CR4, 4, CrOperation::Read(to)) => {
                let value = self.paging().cr4;
                to.write(&mut self.registers, value);
                self.skip_bytes(length);
                None
            }
            _ => self.retry(),
        }
    }

    /// Intel's hypercall instruction is a #UD here.
    fn invalid_opcode(&mut self) -> Option<Exit> {
        let length = code::foreign_hypercall(self, opcode::VMCALL)?;
        self.next_rip = self.rip_after(length);
        Some(Exit::Hypercall)
    }
}
