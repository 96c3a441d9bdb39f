//! Port I/O and MMIO instructions. Plain moves are done here, and the rest are interpreted.

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Platform, PortAccess, Vcpu};
use hardtack_emulate::Operation;
use hardtack_types::{GuestPhysAddr, PAGE_SIZE, Width};

use super::context::ExitContext;
use super::interpreter::Cause;

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    pub(super) fn port(&mut self, access: PortAccess) {
        let PortAccess { port, width, write, string } = access;
        if string {
            return self.reborrow().interpret(Cause::Port(access));
        }
        if write {
            let value = self.vcpu.registers()[gpr::RAX] & width.mask();
            self.write_port(port, width, value);
            self.vcpu.skip();
        } else {
            let value = self.bus().read_port(port, width);
            self.finish_input(width, value);
        }
    }

    #[inline(always)]
    pub(super) fn finish_input(&mut self, width: Width, value: u64) {
        let rax = &mut self.vcpu.registers()[gpr::RAX];
        let kept = if width == Width::Dword { 0 } else { *rax & !width.mask() };
        *rax = kept | value & width.mask();
        self.vcpu.skip();
    }

    /// Decodes a plain move, and does it if it is just the access that the CPU reported.
    pub(super) fn mmio(&mut self, at: GuestPhysAddr, write: bool) {
        let Some(code) = self.vcpu.instruction() else { return };
        let Ok(&access) = self.state.decoder.decode(&code, self.vcpu.code_size()) else {
            return self.reborrow().interpret(Cause::Memory(at));
        };
        let rip = self.vcpu.rip();
        let offset = access.effective_address(self.vcpu.registers(), rip);
        let linear = access.linear_address(offset, |segment| self.vcpu.segment_base(segment));

        // Another vCPU may have changed the instruction or the tables since the fault. One that
        // goes the same way to the same offset does only what the CPU has allowed.
        let agrees = match access.operation {
            Operation::Load(_) | Operation::LoadSigned(_) => !write,
            Operation::Store(_) => write,
            Operation::Exchange(_) => false,
        };
        let end = linear.page_offset().saturating_add(access.width.bytes().into());
        if !agrees || linear.page_offset() != at.page_offset() || end > PAGE_SIZE {
            return self.reborrow().interpret(Cause::Memory(at));
        }
        match access.stored(self.vcpu.registers()) {
            Some(value) => {
                self.write_mmio(at, access.width, value);
                // The guest repeats the write until its flash is on the disk, and meanwhile takes
                // its interrupts.
                if self.is_rom(at) && self.bus().is_busy(at) {
                    return;
                }
            }
            None => {
                let loaded = self.read_mmio(at, access.width);
                access.complete(loaded, self.vcpu.registers());
            }
        }
        self.vcpu.skip_bytes(access.length);
    }
}
