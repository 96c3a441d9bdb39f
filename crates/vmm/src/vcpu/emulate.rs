//! Finishing the instructions that reach for devices.

use hardtack_cpu::spec::{gpr, rflags};
use hardtack_cpu::{Exception, Platform, PortAccess, Vcpu};
use hardtack_emulate::{CodeSize, Segment, StringIo, decode_string_io};
use hardtack_types::{GuestPhysAddr, GuestRam, GuestVirtAddr, PAGE_SIZE, Width};

use super::Run;
use crate::guest::reason::Reason;

/// The bit of a page fault's error code that marks a write.
const FAULT_ON_WRITE: u32 = 1 << 1;

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    pub(super) fn port(&mut self, access: PortAccess) {
        let PortAccess { port, width, write, string } = access;
        if string {
            return self.string_port(access);
        }
        if write {
            let value = self.vcpu.registers()[gpr::RAX] & width.mask();
            self.write_port(port, width, value);
            self.vcpu.skip();
        } else {
            let value = self.read_port(port, width);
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

    pub(super) fn mmio(&mut self, at: GuestPhysAddr, write: bool) {
        let Some(code) = self.vcpu.instruction() else { return };
        let Ok(&access) = self.model.decoder.decode(&code, self.vcpu.code_size()) else {
            return self.give_up(Reason::Undecodable(at, code));
        };
        let rip = self.vcpu.rip();
        let offset = access.effective_address(self.vcpu.registers(), rip);
        let linear = access.linear_address(offset, |segment| self.vcpu.segment_base(segment));
        if linear.page_offset().saturating_add(access.width.bytes().into()) > PAGE_SIZE {
            return self.give_up(Reason::Undecodable(at, code));
        }

        // Another vCPU may have changed the instruction or the tables since the fault. One that
        // goes the same way to the same offset does only what the CPU has allowed. If it leads
        // elsewhere, the guest tries again with a clean TLB.
        let stored = access.stored(self.vcpu.registers());
        let agrees = if write { stored.is_some() } else { access.loads() };
        let same = linear.page_offset() == at.page_offset();
        let found = if same { Some(at) } else { self.reborrow().find_in_page(linear, at) };
        let Some(at) = found.filter(|_| agrees) else {
            let cr4 = self.vcpu.paging().cr4;
            return self.vcpu.set_cr4(cr4);
        };
        // Emulators fault on an exchange's load. That does not show that a process may store.
        if !write && stored.is_some() && self.vcpu.privilege() != 0 {
            return self.vcpu.raise(Exception::InvalidOpcode);
        }

        let loaded = if access.loads() { self.read_memory(at, access.width) } else { 0 };
        if let Some(value) = stored {
            self.write_memory(at, access.width, value);
        }
        access.complete(loaded, self.vcpu.registers());
        self.vcpu.skip_bytes(access.length);
    }

    /// Where `linear` leads, if that is in the page of `fault`. A CPU that splits an access need
    /// not report its first byte.
    #[cold]
    fn find_in_page(
        &mut self,
        linear: GuestVirtAddr,
        fault: GuestPhysAddr,
    ) -> Option<GuestPhysAddr> {
        let found = self.vcpu.paging().translate(&self.model.guest.memory, linear).ok();
        found.filter(|found| found.0 / PAGE_SIZE == fault.0 / PAGE_SIZE)
    }

    /// Nothing that a process does may stop its guest.
    pub(super) fn give_up(&mut self, reason: Reason) {
        match self.vcpu.privilege() {
            0 => self.stop(reason),
            _ => self.vcpu.raise(Exception::InvalidOpcode),
        }
    }

    /// One transfer of `ins` or `outs`. With more to go RIP stays, so the guest can be interrupted.
    #[cold]
    fn string_port(&mut self, PortAccess { port, width, write, .. }: PortAccess) {
        // The page walker checks no rights, so it must not act for a process.
        if self.vcpu.privilege() != 0 {
            return self.vcpu.raise(Exception::GeneralProtection);
        }
        let size = self.vcpu.code_size();
        let decoded = self.vcpu.instruction().and_then(|code| decode_string_io(&code, size).ok());
        let Some(StringIo { segment, pointer, count, .. }) = decoded else { return };
        let left = count.map_or(1, |count| count.read(self.vcpu.registers()));
        let Some(left) = left.checked_sub(1) else { return self.vcpu.skip() };

        let offset = pointer.read(self.vcpu.registers());
        let linear = match (size, segment) {
            (CodeSize::Bits64, Segment::Fs | Segment::Gs) => {
                self.vcpu.segment_base(segment).wrapping_add(offset)
            }
            (CodeSize::Bits64, _) => offset,
            _ => self.vcpu.segment_base(segment).wrapping_add(offset) & Width::Dword.mask(),
        };
        let (memory, paging) = (&self.model.guest.memory, self.vcpu.paging());
        let mut places = heapless::Vec::<GuestPhysAddr, 4>::new();
        for at in (0..width.bytes()).map(|byte| GuestVirtAddr(linear.wrapping_add(byte.into()))) {
            let Ok(place) = paging.translate(memory, at) else {
                return self
                    .vcpu
                    .raise(Exception::PageFault(at, if write { 0 } else { FAULT_ON_WRITE }));
            };
            let _at_most_four = places.push(place);
        }

        // Bytes that are not RAM read as all ones, and take no write.
        let mut bytes = if write { u64::MAX } else { self.read_port(port, width) }.to_le_bytes();
        for (&at, byte) in places.iter().zip(bytes.chunks_mut(1)) {
            let _is_ram = if write { memory.read(at, byte) } else { memory.write(at, byte) };
        }
        if write {
            self.write_port(port, width, u64::from_le_bytes(bytes) & width.mask());
        }

        let step = u64::from(width.bytes());
        let step = if self.vcpu.rflags() & rflags::DF == 0 { step } else { step.wrapping_neg() };
        pointer.write(self.vcpu.registers(), offset.wrapping_add(step));
        count.inspect(|count| count.write(self.vcpu.registers(), left));
        if left == 0 {
            self.vcpu.skip();
        }
    }
}
