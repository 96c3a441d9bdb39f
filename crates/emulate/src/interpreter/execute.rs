//! Executes one instruction: resolves every operand, loads, computes and stores.

use hardtack_types::{Width, high32, join32, low16, low32};

use super::alu::{Alu, condition_holds, crc32c};
use super::memory::PhysicalOperand;
use super::opcodes::{Op, Operand, VEX};
use super::segments::LDTR;
use super::{Bus, Cpu, Fault, Instruction, VectorRegister};
use crate::reader::sign_extend;
use crate::spec::{control, flag, gpr, prefix};
use crate::{CodeSize, Register, Segment};

/// A resolved operand. Only a branch's target can still fault.
#[derive(Clone, Copy)]
enum Location {
    Constant,
    Register(Register),
    EdxEax,
    Rip,
    Memory(PhysicalOperand),
    Port,
    Vector(VectorRegister),
}

#[inline]
const fn register(number: u8, width: Width) -> Register {
    Register { number, width, high_byte: false }
}

/// The execution of one instruction.
struct Execution<'a, B: ?Sized> {
    cpu: &'a mut Cpu,
    bus: &'a mut B,
    instruction: &'a Instruction,
    /// How far the bit offset of `bt` and its like displaces the memory operand.
    displacement: u64,
}

impl Cpu {
    /// Runs `instruction`, which is the one at RIP. With REP this is one iteration, and RIP stays
    /// unless it was the last: so the work is bounded, and the guest can be interrupted.
    pub fn execute<B: Bus + ?Sized>(
        &mut self,
        instruction: &Instruction,
        bus: &mut B,
    ) -> Result<(), Fault> {
        let start = self.rip;
        let rip_width = if self.size == CodeSize::Bits64 { Width::Qword } else { Width::Dword };
        self.rip = start.wrapping_add(instruction.length.into()) & rip_width.mask();
        let mut step = Execution { cpu: self, bus, instruction, displacement: 0 };
        let counter = register(gpr::CX, instruction.address_size);
        if instruction.repeat.is_some() && step.get(counter) == 0 {
            return Ok(());
        }
        step.run()?;
        if let Some(repeat) = instruction.repeat {
            let was_last = step.advance(counter, u64::MAX) == 1;
            let is_equal = self.rflags & flag::ZF != 0;
            if !was_last && (instruction.op != Op::Cmp || is_equal == (repeat == prefix::REP)) {
                self.rip = start;
            }
        }
        Ok(())
    }
}

impl<B: Bus + ?Sized> Execution<'_, B> {
    fn run(&mut self) -> Result<(), Fault> {
        use Operand::*;

        let operands = &self.instruction.operands;
        let (mut locations, mut values) = ([Location::Constant; 4], [0; 4]);
        for ((&operand, location), value) in
            operands.iter().zip(&mut locations).zip(&mut values).rev()
        {
            *value = self.resolve(operand, location)? & self.instruction.width.mask();
        }
        for ((operand, location), value) in operands.iter().zip(&locations).zip(&mut values).rev() {
            let is_on_bus =
                matches!(location, Location::Memory(_) | Location::Port | Location::Vector(_));
            if is_on_bus && !matches!(operand, Store | StoreHigh | StoreDi | Push | PortOut) {
                *value = self.access(location, None)?;
            }
        }
        let results = self.compute(values)?;
        for (location, result) in locations.iter().zip(results).rev() {
            if let Some(value) = result {
                self.store(location, value & self.instruction.width.mask())?;
            }
        }
        Ok(())
    }

    fn compute(&mut self, mut values: [u64; 4]) -> Result<[Option<u64>; 2], Fault> {
        let Instruction { mut op, width, memory_width, opcode, reg, .. } = *self.instruction;
        let [a, b, c, _] = values;
        let keeps_flags = opcode & VEX != 0 && (op.is_shift() || op == Op::Mul);
        match op {
            Op::SignExtend => return Ok([Some(sign_extend(b, memory_width)), None]),
            Op::Crc32 => return Ok([Some(crc32c(a, b, memory_width)), None]),
            Op::Enter | Op::Return => {
                let is_enter = op == Op::Enter;
                let frame =
                    self.advance(self.stack_pointer(), if is_enter { c.wrapping_neg() } else { c });
                return Ok([Some(b), is_enter.then_some(frame)]);
            }
            Op::LoadSegment | Op::LoadSystemSegment | Op::FarJump => {
                let index = match op {
                    Op::LoadSegment => reg & 7,
                    Op::LoadSystemSegment => LDTR | reg & 1,
                    _ => Segment::Cs as u8,
                };
                self.cpu.load_segment(self.bus, index, low16(b))?;
                return Ok([Some(c), None]);
            }
            Op::Tzcnt if !self.cpu.has_tzcnt => op = Op::Bsf,
            Op::Lzcnt if !self.cpu.has_lzcnt => op = Op::Bsr,
            // These shifts have a destination apart from their source.
            _ if keeps_flags && op != Op::Mul => values = [b, c, 0, 0],
            _ => {}
        }
        let mut alu = Alu { width, rflags: self.cpu.rflags };
        let results = alu.compute(op, values);
        if !keeps_flags {
            self.cpu.rflags = alu.rflags;
        }
        results
    }

    /// Sets the `location` of `operand`, and advances rSI, rDI or rSP if the operand uses it.
    /// Returns the operand's value, unless that must be read through the bus.
    fn resolve(&mut self, operand: Operand, location: &mut Location) -> Result<u64, Fault> {
        use Operand::*;

        let &Instruction { width, reg, immediate, .. } = self.instruction;
        let (number, cr0, cr4) = (usize::from(reg), self.cpu.paging.cr0, self.cpu.paging.cr4);
        let named = match operand {
            Reg | BitNumber | OpcodeReg => Register::new(reg, width, self.instruction.has_rex),
            VexReg => register(self.instruction.vex_reg, width),
            Ax => register(gpr::AX, width),
            Cx => register(gpr::CX, width),
            Bp => register(gpr::BP, width),
            High if width == Width::Byte => {
                Register { high_byte: true, ..register(gpr::AX, width) }
            }
            Dx | High => register(gpr::DX, width),

            Nothing => return Ok(0),
            One => return Ok(1),
            Imm8 | Imm => return Ok(immediate),
            Imm16 => return Ok(low16(immediate).into()),
            Condition => {
                return Ok(condition_holds(self.instruction.opcode, self.cpu.rflags).into());
            }
            Selector => {
                return Ok(self.cpu.segments.get(number).map_or(0, |it| it.selector.into()));
            }
            // The CPU would have faulted on these before it came to memory.
            Cr0 if self.cpu.privilege != 0 && cr4 & control::CR4_UMIP != 0 => {
                return Err(Fault::Changed);
            }
            XmmLow | XmmHigh | Mmx if cr0 & (control::CR0_EM | control::CR0_TS) != 0 => {
                return Err(Fault::Changed);
            }
            Cr0 => return Ok(cr0),
            EdxEax | EcxEbx => {
                let [eax, ecx, edx, ebx, ..] = self.cpu.registers;
                let (high, low) = if operand == EdxEax { (edx, eax) } else { (ecx, ebx) };
                *location = Location::EdxEax;
                return Ok(join32(low32(high), low32(low)));
            }
            Rip => {
                *location = Location::Rip;
                return Ok(self.cpu.rip);
            }
            _ => {
                *location = match operand {
                    PortIn | PortOut => Location::Port,
                    Mmx => Location::Vector(VectorRegister::Mmx(reg & 7)),
                    XmmLow | XmmHigh => Location::Vector(VectorRegister::XmmHalf(
                        reg << 1 | u8::from(operand == XmmHigh),
                    )),
                    _ => Location::Memory(self.resolve_memory(operand)?),
                };
                return Ok(0);
            }
        };
        *location = Location::Register(named);
        let value = self.get(named);
        if operand == BitNumber {
            let bytes = (sign_extend(value, width).cast_signed() >> 3).cast_unsigned();
            self.displacement = bytes & u64::from(width.bytes()).wrapping_neg();
        }
        Ok(value)
    }

    fn resolve_memory(&mut self, operand: Operand) -> Result<PhysicalOperand, Fault> {
        use Operand::*;

        let &Instruction { memory_width, address_size, segment, .. } = self.instruction;
        let (bytes, stack) = (u64::from(memory_width.bytes()), self.stack_pointer());
        let step = if self.cpu.rflags & flag::DF == 0 { bytes } else { bytes.wrapping_neg() };
        let (segment, offset) = match operand {
            LoadSi => (segment, self.advance(register(gpr::SI, address_size), step)),
            LoadDi | StoreDi => (Segment::Es, self.advance(register(gpr::DI, address_size), step)),
            Push => {
                self.advance(stack, bytes.wrapping_neg());
                (Segment::Ss, self.get(stack))
            }
            Pop | PopFrame => {
                if operand == PopFrame {
                    self.set(stack, self.get(register(gpr::BP, stack.width)));
                }
                (Segment::Ss, self.advance(stack, bytes))
            }
            _ => {
                let start = self.instruction.address.evaluate(&self.cpu.registers, self.cpu.rip);
                let start = start.wrapping_add(self.displacement) & address_size.mask();
                let is_high = matches!(operand, LoadHigh | StoreHigh | LoadSelector);
                (segment, start.wrapping_add(if is_high { bytes } else { 0 }))
            }
        };
        let write = matches!(operand, Store | StoreHigh | Update | StoreDi | Push);
        let width = if operand == LoadSelector { Width::Word } else { memory_width };
        self.cpu.locate(self.bus, segment, offset, width, write)
    }

    /// Writes `value` to an operand that is behind the bus, or without one reads it.
    fn access(&mut self, location: &Location, value: Option<u64>) -> Result<u64, Fault> {
        let (width, [_, _, rdx, ..]) = (self.instruction.memory_width, self.cpu.registers);
        match *location {
            Location::Memory(operand) => Ok(operand.access(self.bus, value)),
            Location::Port => self.bus.port(low16(rdx), width, value).ok_or(Fault::Changed),
            Location::Vector(register) => Ok(self.bus.vector(register, value)),
            _ => Ok(0),
        }
    }

    fn store(&mut self, location: &Location, value: u64) -> Result<(), Fault> {
        match *location {
            Location::Register(register) => self.set(register, value),
            Location::EdxEax => {
                let [rax, _, rdx, ..] = &mut self.cpu.registers;
                (*rdx, *rax) = (high32(value).into(), low32(value).into());
            }
            Location::Rip => {
                let is_allowed = match self.cpu.size {
                    CodeSize::Bits64 => self.cpu.is_canonical(value),
                    _ => value <= self.cpu.descriptor(Segment::Cs).limit.into(),
                };
                self.cpu.rip = is_allowed.then_some(value).ok_or(Fault::GeneralProtection(0))?;
            }
            _ => _ = self.access(location, Some(value))?,
        }
        Ok(())
    }

    fn stack_pointer(&self) -> Register {
        let narrow = self.cpu.descriptor(Segment::Ss).pointer_width();
        register(gpr::SP, if self.cpu.size == CodeSize::Bits64 { Width::Qword } else { narrow })
    }

    #[inline(never)]
    fn get(&self, register: Register) -> u64 {
        register.read(&self.cpu.registers)
    }

    #[inline(never)]
    fn set(&mut self, register: Register, value: u64) {
        register.write(&mut self.cpu.registers, value);
    }

    /// Adds to a register, and returns its old value.
    #[inline(never)]
    fn advance(&mut self, register: Register, by: u64) -> u64 {
        let old = self.get(register);
        self.set(register, old.wrapping_add(by));
        old
    }
}
