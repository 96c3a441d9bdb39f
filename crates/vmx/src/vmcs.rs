//! A VMCS, behind a cache. A field is read at most once per exit, and only if someone asks for it.
//! It is written at most once per entry, and only if it was set.

use x86::vmx::vmcs::{control, guest, host, ro};
use zerocopy::FromZeros;

use crate::instructions::{vmclear, vmptrld, vmptrst, vmread, vmwrite};

macro_rules! fields {
    ($($name:ident = $encoding:expr,)+) => {
        /// The fields that are used after a reset. Those before `Event` change as the guest runs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Field { $($name,)+ }

        const FIELDS: usize = [$($encoding),+].len();
        const ENCODINGS: [u32; FIELDS] = [$($encoding),+];
    };
}

fields! {
    Rip = guest::RIP,
    Rsp = guest::RSP,
    Rflags = guest::RFLAGS,
    Interruptibility = guest::INTERRUPTIBILITY_STATE,
    Cr0 = guest::CR0,
    Cr3 = guest::CR3,
    Efer = guest::IA32_EFER_FULL,
    Dr7 = guest::DR7,
    CsRights = guest::CS_ACCESS_RIGHTS,
    CsBase = guest::CS_BASE,
    SsRights = guest::SS_ACCESS_RIGHTS,
    InstructionLength = ro::VMEXIT_INSTRUCTION_LEN,

    Event = control::VMENTRY_INTERRUPTION_INFO_FIELD,
    EventCode = control::VMENTRY_EXCEPTION_ERR_CODE,
    EventLength = control::VMENTRY_INSTRUCTION_LEN,
    Cr0Shadow = control::CR0_READ_SHADOW,
    Cr4 = guest::CR4,
    Cr4Shadow = control::CR4_READ_SHADOW,
    Pin = control::PINBASED_EXEC_CONTROLS,
    Primary = control::PRIMARY_PROCBASED_EXEC_CONTROLS,
    Secondary = control::SECONDARY_PROCBASED_EXEC_CONTROLS,
    TscOffset = control::TSC_OFFSET_FULL,
    TprThreshold = control::TPR_THRESHOLD,
    PostedDescriptor = control::POSTED_INTERRUPT_DESC_ADDR_FULL,
    HostCr3 = host::CR3,
    // This also changes as the guest runs, but is never read.
    InterruptStatus = guest::INTERRUPT_STATUS,
}

impl Field {
    #[inline(always)]
    const fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// The fields that hold PAE paging's four top entries.
pub(crate) const PDPTES: [u32; 4] =
    [guest::PDPTE0_FULL, guest::PDPTE1_FULL, guest::PDPTE2_FULL, guest::PDPTE3_FULL];

/// The cached fields that an exit makes stale.
const VOLATILE: u32 = Field::Event.bit() - 1;
static_assertions::const_assert_eq!(Field::Rip as usize, 0);

/// A page that belongs to the CPU: a VMCS, or the VMXON region.
#[derive(FromZeros)]
#[repr(C, align(4096))]
pub(crate) struct Region {
    pub revision: u32,
    rest: [u8; 4092],
}
static_assertions::const_assert_eq!(size_of::<Region>(), 4096);

/// The physical address of `page`, for the CPU.
pub(crate) fn address_of<T>(page: *const T) -> u64 {
    page.expose_provenance() as u64
}

/// The VMCSs that are active on one CPU, which may hold parts of each outside its page (25.11.1).
///
/// They are linked through a field that the CPU ignores, so the list needs no memory that every
/// guest's address space would have to map.
#[derive(Default)]
pub(crate) struct ActiveList {
    /// The address of the newest.
    head: Option<u64>,
}

impl ActiveList {
    /// The field that links the list: the address of the exit MSR-store area, whose count is always
    /// zero.
    const NEXT: u32 = control::VMEXIT_MSR_STORE_ADDR_FULL;
    const END: u64 = u64::MAX;

    /// Runs VMCLEAR on every VMCS, which must come before VMXOFF.
    ///
    /// # Safety
    /// None of them may be loaded, now or later.
    pub unsafe fn clear(self) {
        let mut next = self.head;
        while let Some(address) = next {
            // SAFETY: `Vmcs::initialize` gave the page up, and by the caller's promise nobody
            // counts on which VMCS is current.
            unsafe {
                next = vmptrld(address).then(|| vmread(Self::NEXT)).filter(|&at| at != Self::END);
                vmclear(address);
            }
        }
    }
}

/// A VMCS and its cache. While it is not loaded, the cache holds every [`Field`]. It stays active
/// and launched all the same, as it never leaves its CPU: a switch of vCPUs costs a VMPTRLD, and no
/// VMCLEAR or VMLAUNCH.
#[repr(C)]
pub(crate) struct Vmcs {
    /// The next entry is by VMRESUME.
    pub launched: bool,
    /// The VMCS is loaded: current, and sure to stay so.
    current: bool,
    stale: u32,
    dirty: u32,
    values: [u64; FIELDS],
    address: u64,
    /// The page, until `initialize` hands it to the CPU.
    unclaimed: Option<&'static mut Region>,
}

/// Uncached access to any field of the current VMCS.
pub(crate) struct Uncached(());

impl Uncached {
    pub fn read(&self, field: u32) -> u64 {
        vmread(field)
    }

    pub fn write(&self, field: u32, value: u64) {
        // SAFETY: only `Vmcs::uncached` makes one, and lends it while its own VMCS is current.
        unsafe { vmwrite(field, value) };
    }
}

impl Vmcs {
    pub fn new(region: &'static mut Region) -> Self {
        let (address, unclaimed) = (address_of(&raw mut *region), Some(region));
        let values = [0; FIELDS];
        Self { launched: false, current: false, stale: 0, dirty: 0, values, address, unclaimed }
    }

    /// Hands the page to the CPU whose list is `active`, unless that has been done.
    pub fn initialize(&mut self, revision: u32, active: &mut ActiveList) {
        if let Some(region) = self.unclaimed.take() {
            region.revision = revision;
            // SAFETY: the page is ours, and this was the last reference to it.
            unsafe { vmclear(address_of(&raw mut *region)) };
            let next = active.head.unwrap_or(ActiveList::END);
            if self.uncached(|vmcs| vmcs.write(ActiveList::NEXT, next)).is_some() {
                active.head = Some(self.address);
            }
        }
    }

    /// Makes the VMCS current (VMPTRLD), and returns whether that succeeded.
    ///
    /// # Safety
    /// No other may be loaded on this CPU, now or before [`Self::unload`].
    pub unsafe fn load(&mut self) -> bool {
        // SAFETY: the caller's promise, and `initialize` gave the page up.
        self.current = self.unclaimed.is_none() && unsafe { vmptrld(self.address) };
        self.current
    }

    /// Fills the cache, so that another VMCS may become current.
    pub fn unload(&mut self) {
        if core::mem::take(&mut self.current) {
            for (index, (value, encoding)) in self.values.iter_mut().zip(ENCODINGS).enumerate() {
                if self.stale >> index & 1 != 0 {
                    *value = vmread(encoding);
                }
            }
            self.stale = 0;
        }
    }

    /// Makes the next entry a VMLAUNCH, whatever became of the last.
    pub fn force_vmlaunch(&mut self) {
        if self.current {
            self.launched = false;
            // SAFETY: the page is ours, and it was the current one.
            unsafe {
                vmclear(self.address);
                self.load();
            }
        }
    }

    /// Gives `work` uncached access to the VMCS, which is made current meanwhile if need be. Dirty
    /// cached fields are written back first.
    pub fn uncached<R>(&mut self, work: impl FnOnce(&Uncached) -> R) -> Option<R> {
        let other = self.make_current()?;
        let result = work(&Uncached(()));
        if let Some(other) = other {
            // SAFETY: the other's owner finds it current as before.
            unsafe { vmptrld(other) };
        }
        Some(result)
    }

    /// Makes the VMCS current and writes dirty fields back. Returns the VMCS to make current again
    /// afterwards, if any, inside an outer `Option` that is `None` on failure.
    #[inline(never)]
    fn make_current(&mut self) -> Option<Option<u64>> {
        let other = if self.current { None } else { vmptrst() };
        // SAFETY: `initialize` gave the page up, and `uncached` makes the other current again.
        let here = self.current || self.unclaimed.is_none() && unsafe { vmptrld(self.address) };
        // SAFETY: it is current.
        here.then(|| unsafe { self.write_back() }).map(|()| other)
    }

    #[inline(always)]
    pub fn get(&mut self, field: Field) -> u64 {
        let index = field as usize;
        let (Some(value), Some(&encoding)) = (self.values.get_mut(index), ENCODINGS.get(index))
        else {
            return 0;
        };
        if field.bit() & VOLATILE & self.stale != 0 {
            self.stale &= !field.bit();
            *value = vmread(encoding);
        }
        *value
    }

    #[inline(always)]
    pub fn set(&mut self, field: Field, value: u64) {
        self.set_cached(field, value);
        self.dirty |= field.bit();
    }

    /// Sets a field, unless it has that value.
    #[inline(always)]
    pub fn update(&mut self, field: Field, value: u64) {
        if self.get(field) != value {
            self.set(field, value);
        }
    }

    /// Sets or clears `bits` of a field.
    #[inline(always)]
    pub fn set_bits(&mut self, field: Field, bits: impl Into<u64>, on: bool) {
        let (old, bits) = (self.get(field), bits.into());
        self.update(field, if on { old | bits } else { old & !bits });
    }

    /// Changes a field's cached value, without writing it to the VMCS.
    #[inline(always)]
    pub fn set_cached(&mut self, field: Field, value: u64) {
        self.stale &= !(field.bit() & VOLATILE);
        if let Some(slot) = self.values.get_mut(field as usize) {
            *slot = value;
        }
    }

    /// Writes the dirty fields to the VMCS.
    ///
    /// # Safety
    /// The VMCS must be current.
    #[inline(always)]
    pub unsafe fn write_back(&mut self) {
        let mut dirty = core::mem::take(&mut self.dirty);
        // Most exits change nothing but RIP.
        if let (true, [rip, ..]) = (dirty == Field::Rip.bit(), &self.values) {
            // SAFETY: the caller's promise.
            return unsafe { vmwrite(guest::RIP, *rip) };
        }
        while dirty != 0 {
            let index = dirty.trailing_zeros() as usize;
            dirty &= dirty.wrapping_sub(1);
            if let (Some(&encoding), Some(&value)) = (ENCODINGS.get(index), self.values.get(index))
            {
                // SAFETY: the caller's promise.
                unsafe { vmwrite(encoding, value) };
            }
        }
    }

    /// Invalidates the cached guest state after an exit. Every exit also clears the valid bit of
    /// the event to inject.
    #[inline(always)]
    pub fn exited(&mut self) {
        (self.stale, self.launched) = (VOLATILE, true);
        self.set_cached(Field::Event, 0);
    }
}
