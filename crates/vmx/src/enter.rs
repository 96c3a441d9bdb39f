//! The inner loop, which is the exit fast path: VMLAUNCH or VMRESUME, and what surrounds it.

use core::arch::asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicBool;

use hardtack_cpu::speculation::{after_exit, before_entry};
use hardtack_cpu::{Clock, Exit, abort_on_nmi, msr};
use hardtack_types::low32;
use x86::vmx::vmcs::{guest, host, ro};

use crate::features::Feature;
use crate::instructions::{invvpid, vmread, vmwrite, write_msr};
use crate::spec::{error, exit};
use crate::vmcs::Field;
use crate::{Vmx, VmxVcpu, check};

/// The preemption timer's first tick may come at once, and some CPUs mishandle a value of one.
const TIMER_MARGIN: u64 = 2;
const MAX_TIMER_COUNT: u64 = u32::MAX as u64 - TIMER_MARGIN;

/// How an attempt to enter the guest has ended.
const EXITED: u32 = 0;
const FAILED: u32 = 1;
const ABORTED: u32 = 2;

bitflags::bitflags! {
    /// Infrequent work that must be done before the next entry.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct PendingWork: u8 {
        const FLUSH_TLB = 1 << 0;
        const REPORT_BUS_LOCK = 1 << 1;
    }
}

impl Vmx {
    /// If the host keeps bits of SPEC_CTRL set, writes the MSR with those and the `guest`'s bits.
    pub(crate) fn write_spec_ctrl(&self, guest: u64) {
        let host = self.plan.host_spec_ctrl();
        if host != 0 {
            // SAFETY: the register governs only prediction, and the plan knows its valid bits.
            unsafe { write_msr(msr::SPEC_CTRL, host | guest & self.plan.guest().spec_ctrl) };
        }
    }
}

impl VmxVcpu {
    /// If `DIRECT`, the CPU's maskable interrupts are the guest's, and `bell` keeps it out.
    #[inline]
    pub(crate) fn inner_loop<const DIRECT: bool>(
        &mut self,
        cpu: &mut Vmx,
        bell: &AtomicBool,
        mut handle: impl FnMut(&mut Self, Exit) -> Option<Exit>,
    ) -> Exit {
        if !self.resident.is_loaded()
            && let Err(rule) = self.load(cpu)
        {
            return Exit::Refused(rule);
        }
        // SAFETY: reading it has no effect.
        self.vmcs.update(Field::HostCr3, unsafe { x86::controlregs::cr3() });
        let exit = loop {
            // SAFETY: `load` made the VMCS current, and `handle` has no `cpu` to unload it with.
            if let Some(exit) = unsafe { self.before_entry(cpu) } {
                break exit;
            }
            match self.enter::<DIRECT>(bell) {
                EXITED => {}
                ABORTED if DIRECT => break Exit::HostEvent,
                _ => break self.vm_instruction_error(cpu),
            }
            let reason = self.after_exit();
            // SAFETY: as above.
            let is_halted = DIRECT && reason != exit::WRMSR && unsafe { self.end_halt() };
            if let Some(exit) = self.decode(
                cpu,
                reason,
                #[inline(always)]
                |vcpu, exit| handle(vcpu, exit),
            ) {
                break if is_halted && exit == Exit::HostEvent { Exit::Halt } else { exit };
            }
        };
        // Service the host interrupts that caused no exit and are still pending in the APIC. Their
        // handlers must not run after a machine check.
        if !DIRECT && !matches!(exit, Exit::MachineCheck) {
            // SAFETY: the handlers use nothing that the guest has loaded, and keep every register.
            unsafe { asm!("sti", "nop", "cli") };
        }
        exit
    }

    /// Prepares an entry. Returns an exit if one must be reported first.
    ///
    /// # Safety
    /// The VMCS must be current.
    #[inline(always)]
    pub(crate) unsafe fn before_entry(&mut self, cpu: &Vmx) -> Option<Exit> {
        if !self.pending_work.is_empty() && self.do_pending_work() {
            return Some(Exit::BusLock);
        }
        self.deliver_interrupt();
        // The preemption timer stands still while the host runs, so each entry sets it afresh.
        if let Some(deadline) = self.deadline {
            // Once the deadline has passed, only a count of zero is sure to fire before the guest's
            // next exit reloads the timer.
            let count = deadline.checked_sub(Clock::tsc()).map_or(0, |left| {
                (left >> cpu.features.timer_shift).min(MAX_TIMER_COUNT).wrapping_add(TIMER_MARGIN)
            });
            // SAFETY: the caller's promise.
            unsafe { vmwrite(guest::VMX_PREEMPTION_TIMER_VALUE, count) };
        }
        // SAFETY: the caller's promise.
        unsafe { self.vmcs.write_back() };
        None
    }

    /// Returns whether there is a bus lock to report.
    #[cold]
    fn do_pending_work(&mut self) -> bool {
        let work = core::mem::replace(&mut self.pending_work, PendingWork::empty());
        // Without a VPID, every entry flushes.
        if work.contains(PendingWork::FLUSH_TLB)
            && self.features.contains(Feature::VPID)
            && let Some(vpid) = self.vpid
        {
            invvpid(vpid);
        }
        work.contains(PendingWork::REPORT_BUS_LOCK)
    }

    /// Returns the exit's reason.
    #[inline(always)]
    pub(crate) fn after_exit(&mut self) -> u32 {
        self.vmcs.exited();
        low32(vmread(ro::EXIT_REASON))
    }

    /// Explains a VMLAUNCH or VMRESUME that itself failed (VMfail).
    #[cold]
    pub(crate) fn vm_instruction_error(&mut self, cpu: &Vmx) -> Exit {
        match vmread(ro::VM_INSTRUCTION_ERROR) {
            error::CONTROLS => {
                self.refused(cpu, "a control field is invalid (VM-instruction error 7)")
            }
            error::HOST_STATE => {
                Exit::Refused("a host-state field is invalid (VM-instruction error 8)")
            }
            _ => Exit::Refused(
                "the VMCS is not current, or not in the launch state that it should be",
            ),
        }
    }

    /// Explains a failed entry by the check that it violates, or by `otherwise` if none is found.
    #[cold]
    pub(crate) fn refused(&mut self, cpu: &Vmx, otherwise: &'static str) -> Exit {
        // A failed entry launches nothing.
        self.vmcs.force_vmlaunch();
        let rule = self.vmcs.uncached(|vmcs| check::broken_rule(vmcs, cpu.physical_bits));
        Exit::Refused(rule.flatten().unwrap_or(otherwise))
    }

    /// Makes the VMCS current, and loads the guest registers that an entry does not switch.
    #[cold]
    fn load(&mut self, cpu: &mut Vmx) -> Result<(), &'static str> {
        if cpu.has_loaded_vcpu {
            return Err("another vCPU's registers are still loaded");
        }
        // SAFETY: `has_loaded_vcpu` keeps other VMCSs out, and `Vmx::enable` prepared CR4 for
        // `extended`.
        unsafe {
            if !self.vmcs.load() {
                return Err("the VMCS cannot be loaded, or the vCPU was never reset");
            }
            self.resident.load(cpu.extended);
        }
        cpu.has_loaded_vcpu = true;
        self.unswitched.load();
        cpu.write_spec_ctrl(self.spec_ctrl);
        Ok(())
    }

    /// Runs the guest until an exit. If `DIRECT`, `bell` or an NMI can abort the entry.
    #[inline(always)]
    fn enter<const DIRECT: bool>(&mut self, bell: &AtomicBool) -> u32 {
        const { assert!(offset_of!(Self, registers) == 0) };
        let outcome: u32;
        if DIRECT {
            self.bell = bell.as_ptr().expose_provenance();
        }
        // SAFETY: the current VMCS is ours. It confines the guest to its `GuestMemory`, has every
        // intercept that the host depends on and holds the host's state: `reset` sets all that, and
        // until then it cannot be loaded. An exit comes back to label 4 with this RSP, and every
        // other register is restored or declared. `self.bell` is read only while `bell` is borrowed.
        unsafe {
            asm!(
                "push rbp",
                "push rbx",
                "push rdi",
                "lea rax, [rip + 4f]",
                "cmp rsp, [rdi + {HOST_RSP_RIP}]", "jne 6f",
                "cmp rax, [rdi + {HOST_RSP_RIP} + 8]", "je 2f",
                "6: mov [rdi + {HOST_RSP_RIP}], rsp", "mov ecx, {HOST_RSP}", "vmwrite rcx, rsp",
                "mov [rdi + {HOST_RSP_RIP} + 8], rax", "mov ecx, {HOST_RIP}", "vmwrite rcx, rax",

                "2: mov rax, [rdi]", "mov rcx, [rdi + 1*8]", "mov rdx, [rdi + 2*8]",
                "mov rbx, [rdi + 3*8]", "mov rbp, [rdi + 5*8]", "mov rsi, [rdi + 6*8]",
                ".irp n, 8,9,10,11,12,13,14,15", r"mov r\n, [rdi + \n*8]", ".endr",
                before_entry!("dword ptr [rdi + {MITIGATIONS}]", "qword ptr [rdi + {SPEC_CTRL}]"),
                ".if {DIRECT}",
                "mov rdi, [rdi + {BELL}]",
                "8: cmp byte ptr [rdi], 0", "jne 9f", "mov rdi, [rsp]",
                abort_on_nmi!("8b", "7f", "9f"),
                ".endif",
                "cmp byte ptr [rdi + {LAUNCHED}], 0",
                "mov rdi, [rdi + 7*8]",
                "je 3f", "vmresume", "jmp 7f",
                "3: vmlaunch",
                "7: pop rax", "mov edx, {FAILED}", "jmp 5f",
                ".if {DIRECT}", "9: pop rax", "mov edx, {ABORTED}", "jmp 5f", ".endif",

                "4: push rax", "mov rax, [rsp + 8]", "pop qword ptr [rax]", "add rsp, 8",
                "mov [rax + 1*8], rcx", "mov [rax + 2*8], rdx", "mov [rax + 3*8], rbx",
                "mov [rax + 5*8], rbp", "mov [rax + 6*8], rsi", "mov [rax + 7*8], rdi",
                ".irp n, 8,9,10,11,12,13,14,15", r"mov [rax + \n*8], r\n", ".endr",
                // Clear the guest's values, so that speculative execution cannot use them.
                "xor edx, edx",
                "5:",
                ".irp r, ecx,ebx,ebp,esi,edi,r8d,r9d,r10d,r11d,r12d,r13d,r14d,r15d",
                r"xor \r, \r",
                ".endr",
                after_exit!("dword ptr [rax + {MITIGATIONS}]", "qword ptr [rax + {SPEC_CTRL}]"),
                "pop rbx",
                "pop rbp",
                MITIGATIONS = const offset_of!(Self, mitigations),
                SPEC_CTRL = const offset_of!(Self, spec_ctrl),
                HOST_RSP_RIP = const offset_of!(Self, host_rsp_rip),
                LAUNCHED = const offset_of!(Self, vmcs.launched),
                BELL = const offset_of!(Self, bell),
                DIRECT = const DIRECT as u8,
                FAILED = const FAILED,
                ABORTED = const ABORTED,
                HOST_RSP = const host::RSP,
                HOST_RIP = const host::RIP,
                inout("rdi") &raw mut *self => _,
                out("edx") outcome,
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("sysv64"),
            );
        }
        outcome
    }
}
