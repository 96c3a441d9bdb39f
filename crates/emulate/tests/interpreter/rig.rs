//! Generates test instructions, and provides a fake machine to run them on.

use std::collections::BTreeMap;

use hardtack_emulate::interpreter::{Bus, Cpu, Descriptor, VectorRegister};
use hardtack_emulate::{CodeSize, Paging};
use hardtack_harness::Input;
use hardtack_types::{GuestPhysAddr, Width, low8};
use iced_x86::Mnemonic::{self, *};
use iced_x86::{Decoder, DecoderOptions, Instruction};

pub const SIZES: [CodeSize; 3] = [CodeSize::Bits16, CodeSize::Bits32, CodeSize::Bits64];
/// CF, PF, AF, ZF, SF, DF and OF.
pub const FLAGS: u64 = 0xcd5;

/// The integer instructions of which every form with an operand in memory must run.
#[rustfmt::skip]
pub const INTEGER: &[Mnemonic] = &[
    Adc, Adcx, Add, Adox, And, Andn, Bextr, Blsi, Blsmsk, Blsr, Bsf, Bsr, Bt, Btc, Btr, Bts, Bzhi,
    Cmova, Cmovae, Cmovb, Cmovbe, Cmove, Cmovg, Cmovge, Cmovl, Cmovle, Cmovne, Cmovno, Cmovnp,
    Cmovns, Cmovo, Cmovp, Cmovs, Cmp, Cmpsb, Cmpsq, Cmpsw, Cmpxchg, Cmpxchg8b, Crc32, Dec, Div, Idiv,
    Imul, Inc, Lodsb, Lodsd, Lodsq, Lodsw, Lzcnt, Mov, Movbe, Movnti, Movsb, Movsq, Movsw, Movsx,
    Movsxd, Movzx, Mul, Mulx, Neg, Not, Or, Pdep, Pext, Pop, Popcnt, Push, Rcl, Rcr, Rol, Ror, Rorx,
    Sal, Sar, Sarx, Sbb, Scasb, Scasd, Scasq, Scasw, Seta, Setae, Setb, Setbe, Sete, Setg, Setge,
    Setl, Setle, Setne, Setno, Setnp, Setns, Seto, Setp, Sets, Shl, Shld, Shlx, Shr, Shrd, Shrx,
    Stosb, Stosd, Stosq, Stosw, Sub, Test, Tzcnt, Xadd, Xchg, Xor,
];

/// Any opcode of any map, after a few prefixes.
pub fn code(input: &mut Input, size: CodeSize) -> Vec<u8> {
    const PREFIXES: &[u8] = &[0x26, 0x2e, 0x36, 0x64, 0x65, 0x66, 0x66, 0x67, 0xf0, 0xf2, 0xf3];
    let mut bytes = Vec::from_iter((0..input.pick(&[0, 0, 1, 2])).map(|_| input.pick(PREFIXES)));
    let has_rex = size == CodeSize::Bits64 && input.flag();
    let rex = has_rex.then(|| 0x40 + input.below(16u8));
    match input.below(10) {
        0..4 => bytes.extend(rex),
        4..7 => bytes.extend(rex.into_iter().chain([0x0f])),
        7 => {
            bytes.push(input.pick(&[0x66, 0xf2, 0xf3]));
            bytes.extend(rex);
            bytes.extend(input.pick::<&[u8]>(&[&[0x0f], &[0x0f], &[0x0f, 0x38, 0xf6]]));
        }
        8 => bytes.extend(rex.into_iter().chain([0x0f, 0x38, 0xf0 | input.below(2u8)])),
        _ => {
            let (map, opcode) = input.pick(&[(2, 2), (2, 3), (2, 5), (2, 6), (2, 7), (3, 0)]);
            let unused = if input.flag() { 0x78 } else { 0 };
            bytes.extend([0xc4, input.u8() & 0xe0 | map, input.u8() & !4 | unused, 0xf0 | opcode]);
        }
    }
    bytes.extend(input.array::<15>());
    bytes
}

pub fn reference(bytes: &[u8], size: CodeSize, rip: u64) -> Instruction {
    let bits = match size {
        CodeSize::Bits16 => 16,
        CodeSize::Bits32 => 32,
        CodeSize::Bits64 => 64,
    };
    // With AMD's reading, a 16-bit operand size counts for near branches as it does for `push`.
    Decoder::with_ip(bits, bytes, rip, DecoderOptions::AMD).decode()
}

/// In protected mode with flat segments and no paging, whatever the `size` of its code.
pub fn flat_cpu(input: &mut Input, size: CodeSize, rip: u64) -> Cpu {
    let attributes = if size == CodeSize::Bits16 { 0x893 } else { 0xc93 };
    Cpu {
        registers: [(); 16].map(|()| input.number()),
        rip,
        rflags: u64::from(input.u16()) & FLAGS | 2,
        paging: Paging { cr0: 1, cr3: 0, cr4: 0, efer: 0 },
        pkru: 0,
        segments: [Descriptor { selector: 0x10, attributes, limit: u32::MAX, base: 0 }; 8],
        gdt: (0, 0),
        loaded_segment: None,
        size,
        privilege: 0,
        has_tzcnt: true,
        has_lzcnt: true,
    }
}

/// Memory in which `fill` repeats until it is written, and which records each byte's access.
pub struct Machine {
    pub fill: [u8; 256],
    pub reads: Vec<u64>,
    pub writes: BTreeMap<u64, u8>,
    /// XMM0 to XMM15 in halves, and then MM0 to MM7.
    pub vectors: [u64; 40],
    pub ports: u32,
    pub walked: u32,
}

impl Machine {
    pub fn new(input: &mut Input) -> Self {
        let (words, mut fill) = ([(); 3].map(|()| input.number().to_le_bytes()), [0; 256]);
        fill.iter_mut().zip(words.as_flattened().iter().cycle()).for_each(|(to, from)| *to = *from);
        let seed = input.u64();
        let vectors = std::array::from_fn(|index| seed.wrapping_mul(index as u64 + 1));
        Self { fill, reads: Vec::new(), writes: BTreeMap::new(), vectors, ports: 0, walked: 0 }
    }

    pub fn byte(&self, at: u64) -> u8 {
        self.writes.get(&at).copied().unwrap_or(self.fill[usize::from(low8(at))])
    }
}

impl Bus for Machine {
    fn memory(&mut self, at: GuestPhysAddr, width: Width, value: Option<u64>) -> u64 {
        assert!(at.0 % 4096 + u64::from(width.bytes()) <= 4096, "an access crosses a page");
        let mut bytes = value.unwrap_or(0).to_le_bytes();
        for (offset, byte) in (0..width.bytes()).zip(&mut bytes) {
            let at = at.0 + u64::from(offset);
            match value {
                Some(_) => _ = self.writes.insert(at, *byte),
                None => self.reads.push(at),
            }
            *byte = self.byte(at);
        }
        u64::from_le_bytes(bytes)
    }

    fn port(&mut self, _: u16, _: Width, _: Option<u64>) -> Option<u64> {
        self.ports += 1;
        Some(0)
    }

    fn vector(&mut self, register: VectorRegister, value: Option<u64>) -> u64 {
        let slot = match register {
            VectorRegister::XmmHalf(half) => &mut self.vectors[..32][usize::from(half)],
            VectorRegister::Mmx(number) => &mut self.vectors[32 + usize::from(number)],
        };
        *slot = value.unwrap_or(*slot);
        *slot
    }

    fn load_entry(&mut self, at: GuestPhysAddr) -> Option<u64> {
        assert!(at.0.is_multiple_of(8), "a page-table entry is loaded unaligned");
        self.walked += 1;
        Some(u64::from_le_bytes(std::array::from_fn(|offset| self.byte(at.0 + offset as u64))))
    }

    fn replace_entry(&mut self, _: GuestPhysAddr, old: u32, new: u32) -> bool {
        assert_eq!((old ^ new) & !0x60, 0, "more than the accessed and dirty bits change");
        true
    }
}
