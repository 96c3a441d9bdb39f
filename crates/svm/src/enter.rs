//! The inner loop, which is the exit fast path: VMRUN, and what surrounds it.

use core::arch::asm;
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, Ordering};

use hardtack_cpu::Exit;
use hardtack_cpu::spec::gpr::RAX;
use hardtack_cpu::speculation::{after_exit, before_entry};
use hardtack_types::low32;

use crate::features::Feature;
use crate::spec::{TLB_FLUSH_ALL, clean, exit};
use crate::{Svm, SvmVcpu, check};

impl SvmVcpu {
    /// With a `bell`, the CPU's maskable interrupts are the guest's.
    #[inline(always)]
    pub(crate) fn inner_loop(
        &mut self,
        cpu: &mut Svm,
        bell: Option<&AtomicBool>,
        mut handle: impl FnMut(&mut Self, Exit) -> Option<Exit>,
    ) -> Exit {
        if !self.resident.is_loaded()
            && let Err(rule) = self.load(cpu)
        {
            return Exit::Refused(rule);
        }
        // With the host's IF set, a host interrupt causes a VM exit. With GIF clear, it or an NMI
        // stays pending between an exit and the next entry.
        // SAFETY: `cpu` shows that the extension is on.
        unsafe {
            match bell {
                None => asm!("clgi", "sti", "nop", options(nomem, nostack)),
                Some(_) => asm!("clgi", options(nostack)),
            }
        }
        let exit = loop {
            if bell.is_some_and(|bell| bell.load(Ordering::Relaxed)) {
                break Exit::HostEvent;
            }
            if let Err(rule) = self.before_entry(cpu) {
                break Exit::Refused(rule);
            }
            self.vmrun();
            if let Some(exit) = self.after_exit(
                cpu,
                #[inline(always)]
                |vcpu, exit| handle(vcpu, exit),
            ) {
                break exit;
            }
        };
        // SAFETY: as above. Pending host interrupts are serviced here, by handlers that use nothing
        // which the guest has loaded. A machine check's handler comes before any interrupt's.
        unsafe {
            match exit {
                _ if bell.is_some() => asm!("stgi"),
                Exit::MachineCheck => asm!("cli", "stgi"),
                _ => asm!("stgi", "nop", "cli"),
            }
        }
        exit
    }

    #[inline(always)]
    pub(crate) fn before_entry(&mut self, cpu: &mut Svm) -> Result<(), &'static str> {
        self.vmcb.set_rax(self.registers[RAX]);
        if cpu.asids.is_current(self.asid_generation) { Ok(()) } else { self.assign_asid(cpu) }
    }

    /// Allocates a new ASID. Every change that could make the state illegal also drops the old
    /// ASID, so the consistency checks run here too.
    #[cold]
    fn assign_asid(&mut self, cpu: &mut Svm) -> Result<(), &'static str> {
        let (asid_generation, asid, flush) = cpu.asids.allocate();
        self.vmcb.set_asid(asid);
        self.vmcb.set_tlb_control(if flush { TLB_FLUSH_ALL } else { 0 });
        check::broken_rule(&self.vmcb, cpu.physical_bits).map_or(Ok(()), Err)?;
        self.asid_generation = asid_generation;
        Ok(())
    }

    /// Returns the exit, unless it has been dealt with here or by `handle`.
    #[inline(always)]
    pub(crate) fn after_exit(
        &mut self,
        cpu: &mut Svm,
        handle: impl FnMut(&mut Self, Exit) -> Option<Exit>,
    ) -> Option<Exit> {
        let code = low32(self.vmcb.exit_code);
        if code == exit::INVALID {
            return Some(self.refused(cpu));
        }
        if self.vmcb.tlb_control != 0 {
            self.vmcb.set_tlb_control(0);
            cpu.asids.flushed();
        }
        self.vmcb.mark_clean(self.supported_clean_bits);
        self.registers[RAX] = self.vmcb.rax;
        self.requeue_event();
        self.decode(code, handle)
    }

    #[cold]
    fn refused(&mut self, cpu: &Svm) -> Exit {
        let rule = check::broken_rule(self.vmcb.fields_mut(), cpu.physical_bits);
        Exit::Refused(rule.unwrap_or("the CPU gives no reason, and no documented rule is broken"))
    }

    /// Loads the guest registers that VMRUN does not switch.
    #[cold]
    fn load(&mut self, cpu: &mut Svm) -> Result<(), &'static str> {
        if cpu.has_loaded_vcpu {
            return Err("another vCPU's registers are still loaded");
        }
        cpu.has_loaded_vcpu = true;
        self.supported_clean_bits =
            if cpu.features.has(Feature::CLEAN_BITS) { clean::ALL } else { clean::NONE };
        // SAFETY: `Svm::enable` prepared CR4 for `extended`.
        unsafe { self.resident.load(cpu.extended) };
        self.vmload();
        Ok(())
    }

    /// Loads FS, GS, TR, LDTR and the system-call MSRs from the VMCB, if this vCPU is loaded.
    pub(crate) fn vmload(&mut self) {
        if self.resident.is_loaded() {
            // SAFETY: only `load` loads, on a CPU with the extension on. VMLOAD changes FS, GS, TR,
            // LDTR and the system-call MSRs, and the host uses none of them: no gate of its IDT has
            // an IST.
            unsafe { asm!("vmload rax", in("rax") self.vmcb.as_mut_ptr(), options(nostack)) };
        }
    }

    /// Saves FS, GS, TR, LDTR and the system-call MSRs to the VMCB, if this vCPU is loaded.
    pub(crate) fn vmsave(&mut self) {
        if self.resident.is_loaded() {
            // SAFETY: only `load` loads, on a CPU with the extension on. The VMCB is ours.
            unsafe { asm!("vmsave rax", in("rax") self.vmcb.as_mut_ptr(), options(nostack)) };
        }
    }

    #[inline(always)]
    fn vmrun(&mut self) {
        const { assert!(offset_of!(Self, registers) == 0) };
        // SAFETY: the VMCB confines the guest to its `GuestMemory` and has every intercept that
        // the host depends on: `reset` sets both, and until then the ASID check refuses it. VMRUN
        // keeps RAX and RSP, and every other register is restored or declared.
        unsafe {
            asm!(
                "push rbp",
                "push rbx",
                "push rdi",
                "mov rcx, [rdi + 1*8]", "mov rdx, [rdi + 2*8]", "mov rbx, [rdi + 3*8]",
                "mov rbp, [rdi + 5*8]", "mov rsi, [rdi + 6*8]",
                ".irp n, 8,9,10,11,12,13,14,15", r"mov r\n, [rdi + \n*8]", ".endr",
                before_entry!("dword ptr [rdi + {MITIGATIONS}]"),
                "mov rdi, [rdi + 7*8]",
                "vmrun rax",
                "pop rax",
                "mov [rax + 1*8], rcx", "mov [rax + 2*8], rdx", "mov [rax + 3*8], rbx",
                "mov [rax + 5*8], rbp", "mov [rax + 6*8], rsi", "mov [rax + 7*8], rdi",
                ".irp n, 8,9,10,11,12,13,14,15", r"mov [rax + \n*8], r\n", ".endr",
                // Clear the guest's values, so that speculative execution cannot use them.
                ".irp r, ecx,edx,ebx,ebp,esi,edi,r8d,r9d,r10d,r11d,r12d,r13d,r14d,r15d",
                r"xor \r, \r",
                ".endr",
                after_exit!("dword ptr [rax + {MITIGATIONS}]"),
                "pop rbx",
                "pop rbp",
                MITIGATIONS = const offset_of!(Self, mitigations),
                inout("rax") self.vmcb.as_mut_ptr() => _,
                inout("rdi") &raw mut *self => _,
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("sysv64"),
            );
        }
    }
}
