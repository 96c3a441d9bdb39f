//! VT-d's invalidation queue and AMD-Vi's command buffer: both are a ring of 16-byte commands, with
//! a tail register that counts bytes.

use core::time::Duration;

use hardtack_cpu::Clock;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_platform::internal::wait;
use hardtack_types::PAGE_SIZE;

use crate::error::Error;
use crate::hardware::{Registers, Table};

pub type Command = [u64; 2];

pub const ENTRIES: usize = 256;
/// A full ring would look empty, and the last command is the wait.
const BATCH: usize = ENTRIES - 2;
/// How long a unit has for a batch of commands, or for a change of mode.
pub const TIMEOUT: Duration = Duration::from_secs(1);

pub struct Queue {
    ring: Table,
    /// The unit sets the first word when it reaches a wait command.
    status: Table,
    tail: usize,
    tail_register: u64,
    /// Makes the command that waits for those before it, and then writes 1 at an address.
    wait_command: fn(u64) -> Command,
    clock: Clock,
    /// A batch has timed out. No more are sent, so that a dead unit costs one timeout.
    is_stuck: bool,
}

impl Queue {
    pub fn new(
        arena: &mut Arena,
        clock: Clock,
        tail_register: u64,
        wait_command: fn(u64) -> Command,
    ) -> Result<Self, OutOfMemory> {
        // Every unit snoops these, whatever it does for its tables.
        let ring = Table::new(arena, size_of::<[Command; ENTRIES]>() as u64, true)?;
        let status = Table::new(arena, PAGE_SIZE, true)?;
        Ok(Self { ring, status, tail: 0, tail_register, wait_command, clock, is_stuck: false })
    }

    pub fn address(&self) -> u64 {
        self.ring.address()
    }

    /// Has the unit run `commands`, and waits for them.
    pub fn run(
        &mut self,
        registers: Registers,
        commands: &mut dyn Iterator<Item = Command>,
    ) -> Result<(), Error> {
        let mut commands = commands.peekable();
        while !self.is_stuck && commands.peek().is_some() {
            let last = (self.wait_command)(self.status.address());
            for command in commands.by_ref().take(BATCH).chain([last]) {
                self.ring.set_entry(self.tail, command);
                self.tail = self.tail.wrapping_add(1) % ENTRIES;
            }
            self.status.set(0, 0);
            let tail = self.tail.wrapping_mul(size_of::<Command>());
            registers.write(self.tail_register, tail as u64);
            self.is_stuck = !wait(&self.clock, TIMEOUT, || self.status.get(0) != 0);
        }
        if self.is_stuck { Err(Error::Unresponsive(registers.base())) } else { Ok(()) }
    }
}
