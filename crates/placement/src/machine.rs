//! The host as a list of cores, and what has been put on each.

use hardtack_manifest::{Cores, limit};
use heapless::Vec;

use crate::{Cause, CoreKind, GuestPlacement, HostCpu, MAX_CPUS, Request};

const BOOT_CPU: u16 = 0;

#[derive(Clone, Copy)]
pub(crate) struct Core {
    pub node: u32,
    pub cache: u32,
    pub kind: CoreKind,
    /// The primary thread, which runs this core's one vCPU or all its time slices.
    thread: u16,
    sibling: Option<u16>,
    /// The number of vCPUs on it.
    load: u16,
    /// It takes no other guest: several of its threads are in use, or host I/O has it alone.
    closed: bool,
    boot: bool,
}

impl Core {
    pub fn is_open(&self) -> bool {
        !self.closed
    }

    pub fn is_free(&self) -> bool {
        self.is_open() && self.load == 0
    }

    /// Whether two vCPUs of one guest can have it to themselves.
    pub fn takes_pair(&self) -> bool {
        self.is_free() && self.sibling.is_some()
    }

    fn is_single_threaded_now(&self) -> bool {
        self.is_open() || self.load == 0
    }
}

pub(crate) struct Machine<'h> {
    cpus: &'h [HostCpu],
    /// In order of node, then cache domain.
    pub cores: Vec<Core, MAX_CPUS>,
}

impl<'h> Machine<'h> {
    /// Takes at most [`MAX_CPUS`].
    pub fn new(cpus: &'h [HostCpu]) -> Self {
        let mut machine = Self { cpus, cores: Vec::new() };
        for (thread, &HostCpu { node, cache, kind, .. }) in (0..=u16::MAX).zip(cpus) {
            if let Some(core) = machine.core_of(thread) {
                core.sibling.get_or_insert(thread);
                continue;
            }
            let boot = thread == BOOT_CPU;
            let core =
                Core { node, cache, kind, thread, sibling: None, load: 0, closed: false, boot };
            let at = machine.cores.partition_point(|core| (core.node, core.cache) <= (node, cache));
            // There are no more cores than CPUs.
            let _ = machine.cores.insert(at, core);
        }
        machine
    }

    fn core_id(cpus: &[HostCpu], cpu: u16) -> Option<u32> {
        cpus.get(usize::from(cpu)).map(|cpu| cpu.core)
    }

    fn core_of(&mut self, cpu: u16) -> Option<&mut Core> {
        let id = Self::core_id(self.cpus, cpu);
        self.cores.iter_mut().find(|core| Self::core_id(self.cpus, core.thread) == id)
    }

    pub fn count(&self, filter: fn(&Core) -> bool) -> usize {
        self.cores.iter().filter(|core| filter(core)).count()
    }

    /// Checks every request, and places those that are pinned.
    pub fn pin<'a>(
        &mut self,
        guests: &[Request<'a>],
        sharing: Cores,
        placed: &mut [GuestPlacement],
    ) -> Result<(), Cause<'a>> {
        for (index, (request, placed)) in guests.iter().zip(placed).enumerate() {
            let Request { name, vcpus, pin } = *request;
            let sized = (1..=limit::CPUS).contains(&usize::from(vcpus));
            if !sized || !(pin.is_empty() || pin.len() == usize::from(vcpus)) {
                return Err(Cause::Malformed { name, vcpus, pins: pin.len() });
            }
            for &cpu in pin {
                let cpus = self.cpus;
                let core = self.core_of(cpu).ok_or(Cause::NoSuchCpu { name, cpu })?;
                if placed.cpus.contains(&cpu) {
                    return Err(Cause::PinnedTwice { name, cpu });
                }
                let clashes = |&theirs: &u16| {
                    Self::core_id(cpus, theirs) == Self::core_id(cpus, cpu)
                        && (sharing == Cores::Own || theirs != cpu)
                };
                for other in guests.iter().take(index) {
                    if let Some(theirs) = other.pin.iter().copied().find(clashes) {
                        let names = [other.name, name];
                        return Err(Cause::Clash { names, cpus: [theirs, cpu] });
                    }
                }
                core.closed |= core.load != 0 && core.thread != cpu;
                core.thread = cpu;
                core.load = core.load.saturating_add(1);
                placed.cpus.extend([cpu]);
            }
        }
        Ok(())
    }

    /// The boot CPU's core, unless a guest has it.
    pub fn free_boot_core(&self) -> Option<&Core> {
        self.cores.iter().find(|core| core.boot && core.is_free())
    }

    /// Keeps guests off the boot CPU's core, which must be free.
    pub fn reserve_boot_core(&mut self) {
        self.cores.iter_mut().filter(|core| core.boot).for_each(|core| core.closed = true);
    }

    /// Makes sure that some core will have at most one thread in use, for host I/O.
    pub fn keep_a_thread_for_io(&mut self) {
        if !self.cores.iter().any(|core| core.is_open() && !core.takes_pair()) {
            let free = self.cores.iter_mut().filter(|core| core.is_free());
            if let Some(core) = free.min_by_key(|core| !core.boot) {
                core.sibling = None;
            }
        }
    }

    /// Gives a guest one thread, or with `pair` two, of the best core that `allowed` accepts: the
    /// least loaded, not the boot CPU's, near the guest's first vCPU, and fast. Returns whether
    /// there was one.
    pub fn take(
        &mut self,
        placed: &mut GuestPlacement,
        pair: bool,
        allowed: &dyn Fn(&Core) -> bool,
    ) -> bool {
        let first_cpu = placed.cpus.first().and_then(|&cpu| self.cpus.get(usize::from(cpu)));
        let best = (self.cores.iter_mut())
            .filter(|core| if pair { core.takes_pair() } else { core.is_open() })
            .filter(|core| allowed(core) && !placed.cpus.contains(&core.thread))
            .min_by_key(|core| {
                let other_node = first_cpu.is_some_and(|cpu| cpu.node != core.node);
                let other_cache = first_cpu.is_some_and(|cpu| cpu.cache != core.cache);
                (core.load, core.boot, other_node, core.kind, other_cache)
            });
        let Some(core) = best else { return false };
        for cpu in [Some(core.thread), core.sibling.filter(|_| pair)].into_iter().flatten() {
            placed.cpus.extend([cpu]);
            core.load = core.load.saturating_add(1);
        }
        core.closed = pair;
        true
    }

    /// The least loaded CPU whose siblings are idle; of equals, the boot CPU.
    pub fn io(&self) -> Option<u16> {
        let cores = self.cores.iter().filter(|core| core.is_single_threaded_now());
        cores.min_by_key(|core| (core.load, !core.boot, core.kind)).map(|core| core.thread)
    }
}
