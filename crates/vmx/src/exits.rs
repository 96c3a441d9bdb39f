//! Decodes exit reasons into vendor-neutral exits. Those that need no policy are handled here.

use hardtack_cpu::spec::gpr::{RAX, RCX, RDX, RSP};
use hardtack_cpu::spec::{cr0, vector};
use hardtack_cpu::{Exception, Exit, PortAccess, Vcpu, code, msr};
use hardtack_emulate::{CodeSize, opcode};
use hardtack_types::{GuestPhysAddr, Width, high32, join32, low8, low16, low32, to_usize};
use x86::vmx::vmcs::ro;

use crate::enter::PendingWork;
use crate::instructions::{forward_interrupt, forward_nmi, vmread};
use crate::spec::{CONTEXT_INVALID, Primary, event, exit, mov_cr, port, violation};
use crate::vmcs::Field;
use crate::{Vmx, VmxVcpu};

impl VmxVcpu {
    /// Gives `handle` the exit, unless the guest can go straight back in. Each frequent exit has a
    /// call of its own, which is compiled down to its one case.
    #[inline(always)]
    pub(crate) fn decode(
        &mut self,
        cpu: &Vmx,
        reason: u32,
        mut handle: impl FnMut(&mut Self, Exit) -> Option<Exit>,
    ) -> Option<Exit> {
        match reason {
            exit::CPUID => handle(self, Exit::Cpuid),
            exit::VMCALL => handle(self, Exit::Hypercall),
            exit::WRMSR if !self.msr_is_spec_ctrl() => handle(self, Exit::WriteMsr),
            exit::TIMER => handle(self, Exit::Timer),
            exit::HLT => {
                self.nmi_blocking_left = 0;
                handle(self, Exit::Halt)
            }
            exit::PORT => handle(self, Exit::Port(port_access())),
            // The next entry tries again to inject the offered interrupt.
            exit::INTERRUPT_WINDOW | exit::TPR_BELOW_THRESHOLD => None,
            _ => {
                let exit = match reason {
                    exit::EPT_VIOLATION => self.ept_violation(),
                    _ => self.decode_rare(cpu, reason)?,
                };
                handle(self, exit)
            }
        }
    }

    #[inline(always)]
    fn msr_is_spec_ctrl(&self) -> bool {
        low32(self.registers[RCX]) == msr::SPEC_CTRL
    }

    #[inline(never)]
    fn decode_rare(&mut self, cpu: &Vmx, reason: u32) -> Option<Exit> {
        let basic = reason & exit::BASIC;
        match basic {
            exit::MACHINE_CHECK => return Some(Exit::MachineCheck),
            _ if reason & exit::ENTRY_FAILED != 0 => {
                return Some(self.refused(cpu, "a guest-state field is invalid (exit reason 33)"));
            }
            exit::BUS_LOCK => return Some(Exit::BusLock),
            _ if reason != basic => {
                if reason & exit::LOCKED_BUS != 0 {
                    self.pending_work |= PendingWork::REPORT_BUS_LOCK;
                }
                return self.decode(cpu, basic, |_, exit| Some(exit));
            }
            exit::INTERRUPT => {
                forward_interrupt(&cpu.host, low8(vmread(ro::VMEXIT_INTERRUPTION_INFO)));
                return Some(Exit::HostEvent);
            }
            exit::RDMSR if !self.msr_is_spec_ctrl() => return Some(Exit::ReadMsr),
            exit::EXCEPTION => return self.exception(),
            exit::INIT => return Some(Exit::HostEvent),
            exit::TRIPLE_FAULT => return Some(Exit::Shutdown),
            exit::PAUSE => return Some(Exit::Spinning),
            exit::XSETBV => return Some(Exit::Xsetbv),
            exit::MOV_CR => return self.move_cr(),
            exit::NOTIFY => return Some(self.notify_exit()),
            exit::TASK_SWITCH => return Some(Exit::Refused("VT-x does no hardware task switch")),
            exit::NMI_WINDOW => {
                self.vmcs.set_bits(Field::Primary, Primary::NMI_WINDOW_EXITING.bits(), false);
                return Some(Exit::NmiWindow);
            }
            exit::RDMSR | exit::WRMSR => self.access_spec_ctrl(cpu, basic == exit::WRMSR),
            // Every device of a guest is cache-coherent, so there is nothing to flush.
            exit::INVD | exit::WBINVD if self.privilege() == 0 => self.skip(),
            exit::INVD | exit::WBINVD | exit::RDPMC => self.raise(Exception::GeneralProtection),
            // These exit before the CPU looks at the privilege level.
            exit::VMCLEAR..=exit::VMXON
            | exit::INVEPT
            | exit::INVVPID
            | exit::GETSEC
            | exit::ENCLS
            | exit::SEAMCALL
            | exit::TDCALL
            | exit::MONITOR
            | exit::MWAIT => self.raise(Exception::InvalidOpcode),
            _ => return Some(Exit::Unknown(reason.into())),
        }
        None
    }

    #[inline(always)]
    fn ept_violation(&mut self) -> Exit {
        let info = vmread(ro::EXIT_QUALIFICATION);
        let at = GuestPhysAddr(vmread(ro::GUEST_PHYSICAL_ADDR_FULL));
        if self.requeue_event(info)
            || info & (violation::OPERAND | violation::FETCH) != violation::OPERAND
        {
            return Exit::NotRam(at);
        }
        Exit::Mmio { at, write: info & violation::WRITE != 0 }
    }

    /// A notify VM exit: the guest kept the CPU from reaching an instruction boundary for too long.
    fn notify_exit(&mut self) -> Exit {
        let info = vmread(ro::EXIT_QUALIFICATION);
        self.requeue_event(info);
        match info & CONTEXT_INVALID {
            0 => Exit::HostEvent,
            _ => Exit::Refused("the guest stalled the CPU, and a notify exit lost its state"),
        }
    }

    fn exception(&mut self) -> Option<Exit> {
        let info = vmread(ro::VMEXIT_INTERRUPTION_INFO);
        if info & event::TYPE == event::NMI {
            forward_nmi();
            return Some(Exit::HostEvent);
        }
        // A fault in an IRET unblocks NMIs on a real CPU too, so that bit needs no care here.
        match low8(info) {
            vector::MC => return Some(Exit::MachineCheck),
            vector::UD => return self.invalid_opcode(),
            vector::AC => self.inject_exception(vector::AC, Some(0)),
            vector::DB if info & event::TYPE == event::INT1 => self.inject_int1(),
            vector::DB => self.inject_debug(vmread(ro::EXIT_QUALIFICATION)),
            _ => return Some(Exit::Unknown(exit::EXCEPTION.into())),
        }
        // Delivering #AC or #DB can raise it again before the CPU looks for a host interrupt.
        Some(Exit::HostEvent)
    }

    /// AMD's hypercall instruction is a #UD here.
    fn invalid_opcode(&mut self) -> Option<Exit> {
        let length = code::foreign_hypercall(self, opcode::VMMCALL)?;
        self.vmcs.set_cached(Field::InstructionLength, length.into());
        Some(Exit::Hypercall)
    }

    fn move_cr(&mut self) -> Option<Exit> {
        let info = vmread(ro::EXIT_QUALIFICATION);
        let width = if self.code_size() == CodeSize::Bits64 { Width::Qword } else { Width::Dword };
        self.registers[RSP] = self.vmcs.get(Field::Rsp);
        let register = self.registers.get_mut(to_usize(info >> mov_cr::GPR_SHIFT & 0xf))?;
        let value = *register & width.mask();
        match info & mov_cr::ACCESS {
            mov_cr::TO_CR0 => self.write_cr0(value),
            mov_cr::TO_CR4 => return Some(Exit::WriteCr4(value)),
            mov_cr::TO_CR8 => return Some(Exit::WriteCr8(value)),
            mov_cr::FROM_CR8 => {
                *register = self.apic.cr8().into();
                self.vmcs.update(Field::Rsp, self.registers[RSP]);
                self.skip();
            }
            _ => return Some(Exit::Unknown(exit::MOV_CR.into())),
        }
        None
    }

    /// The write changes a shadowed bit. Once the shadow agrees, the instruction runs again without
    /// an exit, and the CPU sees to the rest: its checks, EFER.LMA, the PDPTEs and the TLB.
    fn write_cr0(&mut self, value: u64) {
        let alone = |bit, partner| value & (bit | partner) == bit;
        if high32(value) != 0 || alone(cr0::NW, cr0::CD) || alone(cr0::PG, cr0::PE) {
            return self.raise(Exception::GeneralProtection);
        }
        self.vmcs.set(Field::Cr0Shadow, value);
    }

    /// Emulates SPEC_CTRL, which is intercepted if the host keeps bits of its own set in it, or if
    /// the CPU has none.
    fn access_spec_ctrl(&mut self, cpu: &Vmx, write: bool) {
        let valid = cpu.plan.guest().spec_ctrl;
        let value = join32(low32(self.registers[RDX]), low32(self.registers[RAX]));
        if valid == 0 || write && value & !valid != 0 {
            return self.raise(Exception::GeneralProtection);
        }
        if write {
            self.spec_ctrl = value;
            cpu.write_spec_ctrl(value);
        } else {
            self.registers[RAX] = low32(self.spec_ctrl).into();
            self.registers[RDX] = high32(self.spec_ctrl).into();
        }
        self.skip();
    }
}

#[inline(always)]
fn port_access() -> PortAccess {
    let info = vmread(ro::EXIT_QUALIFICATION);
    PortAccess {
        port: low16(info >> port::SHIFT),
        width: match info & port::SIZE {
            0 => Width::Byte,
            1 => Width::Word,
            _ => Width::Dword,
        },
        write: info & port::IN == 0,
        string: info & port::STRING != 0,
    }
}
