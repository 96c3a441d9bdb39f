//! The vendor-neutral interface that the AMD-V and VT-x backends implement.

use core::fmt::Display;
use core::sync::atomic::AtomicBool;

use hardtack_emulate::{CodeSize, Fetched, Paging, Registers, Segment};
use hardtack_mmu::{Arena, Format, FramePool, GuestMemory, OutOfMemory, PageSize};
use hardtack_types::Vector;

use crate::direct::DirectAccess;
use crate::speculation::MitigationPlan;
use crate::{Emulated, Exception, Exit, PostedInterruptDescriptor, SavedVcpu, State};

/// A virtualization extension, switched on for one CPU. The value never leaves that CPU.
pub trait Backend: Sized + 'static {
    /// The extension's name, for the operator.
    const NAME: &'static str;

    /// The format of its nested page tables.
    type Nested: Format + 'static;
    /// The optional features that one CPU has. Displays as a list.
    type Features: Display + Copy + PartialEq + Send + Sync;
    /// Why the extension cannot be used. Displays as cause and remedy.
    type Unusable: Display;
    /// Per-CPU memory: the host save area on AMD-V, the VMXON region on VT-x.
    type Pages: Send;
    /// The backend's vCPU type.
    type Vcpu: Vcpu<Backend = Self> + Send;

    /// Whether this CPU's vendor is the one that has the extension.
    fn is_native() -> bool;

    /// Detects this CPU's features. Words such as `no-clean-bits` in the loader's `command_line`
    /// hide features that the backend can do without.
    fn probe(command_line: &str) -> Result<Self::Features, Self::Unusable>;

    /// What the self-test may expect of a CPU with these features.
    fn abilities(_features: Self::Features) -> BackendCapabilities {
        BackendCapabilities::default()
    }

    /// The largest page size for nested page tables, provided that the host's own tables have it.
    fn largest_page(_features: Self::Features) -> PageSize {
        PageSize::Huge
    }

    /// Allocates one CPU's [`Backend::Pages`].
    fn pages(pool: &FramePool) -> Result<Self::Pages, OutOfMemory>;

    /// Enables the extension on this CPU. `features` must describe the CPU, and `plan` must have
    /// been applied to it.
    fn enable(
        features: Self::Features,
        plan: MitigationPlan,
        pages: Self::Pages,
    ) -> Result<Self, Self::Unusable>;

    /// Disables the extension, as reset and power-off require. Every vCPU must have been unloaded.
    fn disable(self);

    /// Creates a vCPU that can access `memory` and nothing else. It is pinned to the CPU that first
    /// runs it.
    fn vcpu(arena: &mut Arena, memory: &'static GuestMemory) -> Result<Self::Vcpu, OutOfMemory>;

    /// Internal to Hardtack's crates. Whether a CPU with these features can run a
    /// [`Backend::direct_vcpu`].
    #[doc(hidden)]
    fn has_direct_profile(_features: Self::Features) -> bool {
        false
    }

    /// Internal to Hardtack's crates. Like [`Backend::vcpu`], for one that takes all of its CPU's
    /// maskable interrupts, and is run by [`Vcpu::run_direct`].
    #[doc(hidden)]
    fn direct_vcpu(
        arena: &mut Arena,
        memory: &'static GuestMemory,
    ) -> Result<Self::Vcpu, OutOfMemory> {
        Self::vcpu(arena, memory)
    }
}

/// Backend behaviour that depends on optional CPU features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BackendCapabilities {
    /// A `hlt` with an interrupt pending does not exit (AMD's Idle HLT intercept).
    pub idle_halt: bool,
    /// The backend reports [`Exit::Spinning`]: pause-loop exiting (PLE), or AMD's pause filter.
    pub spinning: bool,
    /// The backend reports [`Exit::BusLock`].
    pub bus_lock: bool,
    /// Posted interrupts: an interrupt from another CPU reaches a running guest without an exit.
    pub posting: bool,
    /// The number of ASIDs, and so how many flushes of a guest's TLB make it reuse one. Zero if a
    /// vCPU keeps its tag, as it does a VPID.
    pub tlb_tags: u32,
}

/// How much a reset clears beyond what [`State`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// INIT: debug registers, pending events and the TLB.
    Init,
    /// Power-on: all state.
    PowerOn,
}

/// The result of [`Vcpu::send_nmi`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NmiStatus {
    /// The NMI is queued, and the guest gets it as soon as it can.
    Taken,
    /// NMIs are blocked, as the guest is in its NMI handler. [`Exit::NmiWindow`] follows when it
    /// has left.
    Masked,
    /// NMIs are blocked, and no exit will report the end of that (VT-x without virtual NMIs). Retry
    /// after the guest has run.
    MaskedForNow,
    /// Another event or an interrupt shadow is in the way. Retry after the guest has run.
    Busy,
}

/// The next interrupt of a guest's local APIC, for [`Vcpu::offer_apic`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ApicOffer {
    /// The highest vector in the IRR, if its priority is above those in service (ISR).
    pub requested: Option<Vector>,
    /// That vector, if its priority is also above the task priority (TPR).
    pub pending: Option<Vector>,
    /// The EOI needs no exit: the guest will write the x2APIC's EOI register, and nothing waits for
    /// that write.
    pub eoi_can_wait: bool,
}

/// One CPU of a guest. It is pinned to the host CPU that first resets it.
///
/// The backend sets every intercept that the host depends on, and no method removes one. Values
/// are checked by the caller against what the guest was offered; one that the hardware refuses all
/// the same gives [`Exit::Refused`] and harms no one else.
pub trait Vcpu: Sized + 'static {
    /// The backend that it runs on.
    type Backend;

    /// The inner loop, which is the exit fast path. Enters the guest repeatedly, until `handle`
    /// returns an exit.
    ///
    /// `handle` runs with host interrupts masked, and pending ones are serviced before this
    /// returns. The guest's registers stay loaded until [`Vcpu::unload`], which must come before
    /// another vCPU runs on this CPU.
    fn run(
        &mut self,
        cpu: &mut Self::Backend,
        handle: impl FnMut(&mut Self, Exit) -> Option<Exit>,
    ) -> Exit;

    /// Internal to Hardtack's crates. [`Vcpu::run`] for a [`Backend::direct_vcpu`], which lets the
    /// host take no maskable interrupt. Whoever sets `bell` and then sends an NMI ends it.
    ///
    /// Any exit ends a `hlt` that has not exited itself, as an SMI does on a PC.
    #[doc(hidden)]
    #[inline]
    fn run_direct(
        &mut self,
        cpu: &mut Self::Backend,
        _bell: &AtomicBool,
        handle: impl FnMut(&mut Self, Exit) -> Option<Exit>,
    ) -> Exit {
        self.run(cpu, handle)
    }

    /// Internal to Hardtack's crates. Sets what a [`Backend::direct_vcpu`] does without an exit, which
    /// after a reset is nothing. Any other vCPU ignores it.
    #[doc(hidden)]
    #[inline]
    fn set_direct_access(&mut self, _access: DirectAccess) {}

    /// Saves the guest registers that are still loaded in the CPU, so that another vCPU can run.
    fn unload(&mut self, cpu: &mut Self::Backend);

    /// Resets the vCPU to `state`.
    fn reset(&mut self, cpu: &mut Self::Backend, reset: Reset, state: &State);

    /// A snapshot of the guest's registers.
    fn state(&mut self) -> State;

    /// Internal to Hardtack's crates. Copies all of the vCPU to `saved`. Returns how many NMIs it had
    /// accepted and not delivered, or `None` if the backend cannot. Only a reset may follow.
    #[doc(hidden)]
    fn save(&mut self, _cpu: &mut Self::Backend, _saved: &mut SavedVcpu) -> Option<u8> {
        None
    }

    /// Internal to Hardtack's crates. A power-on reset to `saved`, unless this CPU cannot load that.
    #[doc(hidden)]
    #[must_use]
    fn restore(&mut self, _cpu: &mut Self::Backend, _saved: &SavedVcpu) -> bool {
        false
    }

    /// Enables pause-loop exiting (PLE) or AMD's pause filter, if the CPU has it. Either gives
    /// [`Exit::Spinning`].
    fn watch_spinning(&mut self, cpu: &Self::Backend);

    /// The general registers. RSP is valid only between [`Vcpu::instruction`] and
    /// [`Vcpu::skip_bytes`].
    fn registers(&mut self) -> &mut Registers;

    /// RIP.
    fn rip(&mut self) -> u64;

    /// RFLAGS.
    fn rflags(&mut self) -> u64;

    /// The current privilege level.
    fn privilege(&mut self) -> u8;

    /// The default operand size of the code segment: 16, 32 or 64 bits.
    fn code_size(&mut self) -> CodeSize;

    /// A segment's base.
    fn segment_base(&mut self, segment: Segment) -> u64;

    /// CR0, CR3, CR4 and EFER as the guest sees them.
    fn paging(&mut self) -> Paging;

    /// Fetches the instruction bytes at RIP. If that is impossible, this requests a TLB flush, and
    /// the caller should let the guest retry the instruction.
    fn instruction(&mut self) -> Option<Fetched>;

    /// Skips the instruction that exited: advances RIP, ends any interrupt shadow, and raises the
    /// single-step #DB if RFLAGS.TF is set.
    fn skip(&mut self);

    /// Like [`Vcpu::skip`], after [`Exit::Mmio`], where the caller has decoded the `length`.
    fn skip_bytes(&mut self, length: u8);

    /// Injects `exception` as a fault of the instruction that exited.
    fn raise(&mut self, exception: Exception);

    /// Internal to Hardtack's crates. The state that the emulator needs for any instruction but a
    /// plain move. With `None`, such instructions are not emulated.
    #[doc(hidden)]
    #[inline]
    fn emulated(&mut self) -> Option<&mut dyn Emulated> {
        None
    }

    /// Internal to Hardtack's crates. Before the next entry, drops what the CPU has cached of the
    /// nested table.
    #[doc(hidden)]
    #[inline]
    fn flush_nested(&mut self) {}

    /// Sets CR4, and flushes the guest's TLB.
    fn set_cr4(&mut self, value: u64);

    /// Sets what the guest reads from CR8.
    fn set_cr8(&mut self, value: u8);

    /// Sets EFER, except for LMA.
    fn set_efer(&mut self, value: u64);

    /// The PAT.
    fn pat(&mut self) -> u64;

    /// Sets the PAT.
    fn set_pat(&mut self, value: u64);

    /// XCR0.
    fn xcr0(&self) -> u64;

    /// Sets XCR0 in answer to [`Exit::Xsetbv`], unless `value` is illegal.
    #[must_use]
    fn set_xcr0(&mut self, value: u64) -> bool;

    /// Sets the TSC offset, which is added to the host's TSC to give the guest's.
    fn set_tsc_offset(&mut self, offset: u64);

    /// Makes `vector` the guest's pending external interrupt, or with `None` withdraws the previous
    /// *offer*. It is delivered once the guest has interrupts enabled, with no exit that the caller
    /// sees: by V_IRQ on AMD-V, and by event injection and interrupt-window exiting on VT-x.
    fn offer(&mut self, vector: Option<Vector>);

    /// The offered interrupt, if it has been delivered to the guest: the caller's cue to
    /// acknowledge it at the interrupt controller. Each is returned once. Call this before each new
    /// offer.
    fn taken(&mut self) -> Option<Vector>;

    /// Like [`Vcpu::offer`], for the local APIC's interrupt. With a TPR shadow or virtual-interrupt
    /// delivery (APICv), the guest's CR8 writes and EOIs need no exit. [`Vcpu::written_cr8`] and
    /// [`Vcpu::ended`] report them.
    #[inline]
    fn offer_apic(&mut self, offer: ApicOffer) {
        self.offer(offer.pending);
    }

    /// Whether the guest has also sent the EOI for the interrupt that [`Vcpu::taken`] just
    /// returned. Only APICv's EOI virtualization allows that without an exit.
    #[inline]
    fn ended(&mut self) -> bool {
        false
    }

    /// The value that the guest has written to CR8 without an exit, through the TPR shadow. Each is
    /// returned once. Call this before using the task priority.
    #[inline]
    fn written_cr8(&mut self) -> Option<u8> {
        None
    }

    /// Whether posted interrupts are in use. If not, [`Vcpu::lend_apic`] does nothing.
    #[inline]
    fn posts_interrupts(&self) -> bool {
        false
    }

    /// Hands the guest's x2APIC over to the CPU (APICv with posted interrupts), and opens `posted`
    /// to senders. Call this last before an entry, and only if the APIC holds nothing but the
    /// offered interrupt, if any, which must be edge-triggered.
    #[inline]
    fn lend_apic(&mut self, _posted: &'static PostedInterruptDescriptor) {}

    /// Undoes [`Vcpu::lend_apic`] and withdraws the offer. Call this before any other method about
    /// interrupts. `give` gets each vector of the virtual APIC: first those in service (ISR) with
    /// `true`, then those requested (IRR and PIR) with `false`.
    #[inline]
    fn recall_apic(&mut self, _give: impl FnMut(Vector, bool)) {}

    /// Whether the CPU has the VMX preemption timer, which is cheaper than the host's APIC timer.
    #[inline]
    fn has_timer(&self) -> bool {
        false
    }

    /// Arms the preemption timer to give [`Exit::Timer`] when the host's TSC reads `tsc`, or with
    /// `None` disarms it. It counts only inside [`Vcpu::run`], and may fire early; the caller then
    /// arms it again.
    #[inline]
    fn set_timer(&mut self, _tsc: Option<u64>) {}

    /// Injects an NMI, if the guest can take one.
    fn send_nmi(&mut self) -> NmiStatus;

    /// Whether an exception or an NMI is pending that would end a halt.
    fn has_event(&mut self) -> bool;
}
