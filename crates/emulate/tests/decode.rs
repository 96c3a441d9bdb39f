//! The decoders against iced-x86. Each property holds both ways: what one accepts, so does the
//! other.

use hardtack_emulate::*;
use hardtack_harness::{Input, check};
use hardtack_types::Width;
use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register as Iced};

const SIZES: [CodeSize; 3] = [CodeSize::Bits16, CodeSize::Bits32, CodeSize::Bits64];
const PREFIXES: &[u8] = &[0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf0, 0xf2, 0xf3];
#[rustfmt::skip]
const MMIO: &[&[u8]] = &[
    &[0x63], &[0x86], &[0x87], &[0x88], &[0x89], &[0x8a], &[0x8b], &[0xa0], &[0xa1], &[0xa2], &[0xa3],
    &[0xc6], &[0xc7], &[0x0f, 0xb6], &[0x0f, 0xb7], &[0x0f, 0xbe], &[0x0f, 0xbf],
];
const PLAIN: &[(&[u8], Mnemonic)] = &[
    (opcode::CPUID, Mnemonic::Cpuid),
    (opcode::HLT, Mnemonic::Hlt),
    (opcode::INT1, Mnemonic::Int1),
    (opcode::INVD, Mnemonic::Invd),
    (opcode::MONITOR, Mnemonic::Monitor),
    (opcode::MWAIT, Mnemonic::Mwait),
    (opcode::PAUSE, Mnemonic::Pause),
    (opcode::RDMSR, Mnemonic::Rdmsr),
    (opcode::RDPMC, Mnemonic::Rdpmc),
    (opcode::RDTSC, Mnemonic::Rdtsc),
    (opcode::RDTSCP, Mnemonic::Rdtscp),
    (opcode::VMCALL, Mnemonic::Vmcall),
    (opcode::VMMCALL, Mnemonic::Vmmcall),
    (opcode::WBINVD, Mnemonic::Wbinvd),
    (opcode::WRMSR, Mnemonic::Wrmsr),
    (opcode::XSETBV, Mnemonic::Xsetbv),
];

/// Mostly one of `opcodes` between prefixes and any bytes; at times cut short, too long or noise.
fn code(input: &mut Input, opcodes: &[&[u8]]) -> Vec<u8> {
    if input.once_in(10) {
        return input.bytes(20);
    }
    let rex = |input: &mut Input| 0x40 + input.below(16);
    let most = if input.once_in(10) { 16 } else { 3 };
    let mut bytes = Vec::new();
    for _ in 0..input.below(most) {
        bytes.push(if input.once_in(5) { rex(input) } else { input.pick(PREFIXES) });
    }
    bytes.extend(input.once_in(3).then(|| rex(input)));
    bytes.extend(input.pick(opcodes));
    bytes.extend(if input.once_in(10) { input.bytes(11) } else { input.array::<12>().into() });
    bytes
}

fn iced(bytes: &[u8], size: CodeSize, rip: u64, options: u32) -> Instruction {
    let bits = match size {
        CodeSize::Bits16 => 16,
        CodeSize::Bits32 => 32,
        CodeSize::Bits64 => 64,
    };
    Decoder::with_ip(bits, bytes, rip, options).decode()
}

fn register(register: Iced) -> Register {
    let widths = [Width::Byte, Width::Word, Width::Dword, Width::Qword];
    Register {
        number: register.full_register().number().try_into().unwrap(),
        width: widths[register.size().ilog2() as usize],
        high_byte: matches!(register, Iced::AH | Iced::CH | Iced::DH | Iced::BH),
    }
}

/// The operation, and which operand is the memory.
fn expected_operation(instruction: &Instruction) -> Option<(Operation, u32)> {
    let memory = (0..2).find(|&operand| instruction.op_kind(operand) == OpKind::Memory)?;
    let other = instruction.op_register(1 - memory);
    let gpr = || other.is_gpr().then(|| register(other));
    let operation = match instruction.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movzx if memory == 1 => Operation::Load(gpr()?),
        Mnemonic::Mov if other == Iced::None => {
            let mask = u64::MAX >> (64 - 8 * instruction.memory_size().size());
            Operation::Store(Source::Immediate(instruction.immediate(1) & mask))
        }
        Mnemonic::Mov => Operation::Store(Source::Register(gpr()?)),
        Mnemonic::Movsx | Mnemonic::Movsxd => Operation::LoadSigned(gpr()?),
        Mnemonic::Xchg => Operation::Exchange(gpr()?),
        _ => return None,
    };
    Some((operation, memory))
}

fn check_mmio(bytes: &[u8], size: CodeSize, registers: &Registers, bases: [u64; 6], rip: u64) {
    let theirs = iced(bytes, size, rip, DecoderOptions::NONE);
    let ours = decode_mmio(bytes, size).ok();
    let expected = expected_operation(&theirs);
    assert_eq!(ours.map(|ours| ours.operation), expected.map(|(it, _)| it), "{bytes:x?} {size:?}");
    let (Some(ours), Some((_, memory))) = (ours, expected) else { return };
    assert_eq!(usize::from(ours.length), theirs.len());
    assert_eq!(usize::from(ours.width.bytes()), theirs.memory_size().size());

    let long = size == CodeSize::Bits64;
    let linear = theirs.virtual_address(memory, 0, |name, _, _| match name {
        Iced::ES | Iced::CS | Iced::SS | Iced::DS if long => Some(0),
        _ if name.is_segment_register() => Some(bases[name.number()]),
        _ => Some(register(name).read(registers)),
    });
    let mask = if long { u64::MAX } else { Width::Dword.mask() };
    let address = ours
        .linear_address(ours.effective_address(registers, rip), |segment| bases[segment as usize]);
    assert_eq!(address.0, linear.unwrap() & mask, "{bytes:x?} {size:?}");
    assert_eq!(decode_mmio(&bytes[..theirs.len() - 1], size), Err(DecodeError::Truncated));
}

fn expected_cr(instruction: &Instruction) -> Option<CrAccess> {
    let (first, second) = (instruction.op0_register(), instruction.op1_register());
    let (cr, operation) = match instruction.mnemonic() {
        Mnemonic::Mov if first.is_cr() => (first, CrOperation::Write(register(second))),
        Mnemonic::Mov if second.is_cr() => (second, CrOperation::Read(register(first))),
        Mnemonic::Clts => (Iced::CR0, CrOperation::Clts),
        Mnemonic::Lmsw if first.is_gpr() => {
            (Iced::CR0, CrOperation::Lmsw(Register { width: Width::Word, ..register(first) }))
        }
        _ => return None,
    };
    let (length, cr) = (instruction.len().try_into().unwrap(), cr.number().try_into().unwrap());
    Some(CrAccess { length, cr, operation })
}

fn check_string_io(bytes: &[u8], size: CodeSize) {
    let theirs = iced(bytes, size, 0, DecoderOptions::NONE);
    let input = matches!(theirs.mnemonic(), Mnemonic::Insb | Mnemonic::Insw | Mnemonic::Insd);
    let output = matches!(theirs.mnemonic(), Mnemonic::Outsb | Mnemonic::Outsw | Mnemonic::Outsd);
    let ours = decode_string_io(bytes, size);
    assert_eq!(ours.is_ok(), input || output);
    let Ok(ours) = ours else { return };
    let (pointer, count) = match theirs.op_kind(output.into()) {
        OpKind::MemoryESDI => (Iced::DI, Iced::CX),
        OpKind::MemoryESEDI => (Iced::EDI, Iced::ECX),
        OpKind::MemoryESRDI => (Iced::RDI, Iced::RCX),
        OpKind::MemorySegSI => (Iced::SI, Iced::CX),
        OpKind::MemorySegESI => (Iced::ESI, Iced::ECX),
        _ => (Iced::RSI, Iced::RCX),
    };
    let segment = match theirs.memory_segment() {
        _ if input => Iced::ES,
        Iced::ES | Iced::CS | Iced::SS if size == CodeSize::Bits64 => Iced::DS,
        segment => segment,
    };
    let repeats = theirs.has_rep_prefix() || theirs.has_repne_prefix();
    assert_eq!((usize::from(ours.length), ours.input), (theirs.len(), input));
    assert_eq!(usize::from(ours.width.bytes()), theirs.memory_size().size());
    assert_eq!(ours.segment as usize, segment.number());
    assert_eq!(ours.pointer, register(pointer));
    assert_eq!(ours.count, repeats.then(|| register(count)));
}

fn check_lengths(bytes: &[u8], size: CodeSize) {
    let theirs = iced(bytes, size, 0, DecoderOptions::NO_WBNOINVD);
    for &(opcode, mnemonic) in PLAIN {
        let ours = length_of(bytes, size, opcode).map(usize::from);
        if theirs.mnemonic() == mnemonic {
            assert_eq!(ours, Some(theirs.len()));
        } else if let Some(length) = ours {
            // Some prefixes make these something else. The intercept has ruled that out.
            let prefixes = &bytes[..length - opcode.len()];
            let mandatory = prefixes.iter().any(|byte| [0x66, 0xf2, 0xf3].contains(byte));
            let group7 = opcode.starts_with(&[0x0f, 0x01]);
            assert!(mandatory && group7, "{:?} for {mnemonic:?}", theirs.code());
            assert!(theirs.code() == Code::INVALID || theirs.len() == length);
        }
    }
}

/// Every decoder gets each instruction, whichever of them it is meant for.
pub(crate) fn harness(input: &mut Input) {
    let control: &[&[u8]] = &[&[0x0f, 0x20], &[0x0f, 0x22], &[0x0f, 0x06], &[0x0f, 0x01]];
    let strings: &[&[u8]] = &[&[0x6c], &[0x6d], &[0x6e], &[0x6f]];
    let plain = Vec::from_iter(PLAIN.iter().map(|&(opcode, _)| opcode));
    let registers = std::array::from_fn(|_| input.number());
    let (bases, rip) = (std::array::from_fn(|_| input.number()), input.number());
    while input.more() {
        let (opcodes, size) = (input.pick(&[MMIO, control, strings, &plain]), input.pick(&SIZES));
        let bytes = &code(input, opcodes);
        check_mmio(bytes, size, &registers, bases, rip);
        let theirs = iced(bytes, size, 0, DecoderOptions::AMD);
        assert_eq!(decode_cr(bytes, size).ok(), expected_cr(&theirs), "{bytes:x?} {size:?}");
        check_string_io(bytes, size);
        check_lengths(bytes, size);
        input.reach(
            "a long instruction",
            decode_mmio(bytes, size).is_ok_and(|mmio| mmio.length > 12),
        );
    }
}

#[test]
fn any_bytes_agree() {
    check(harness, 600, &["a long instruction"]);
}

#[test]
fn every_modrm_and_sib_agrees() {
    let registers = std::array::from_fn(|n| {
        0x9e37_79b9_7f4a_7c15u64.rotate_left(5 * u32::try_from(n).unwrap())
    });
    let bases = [1 << 12, 2 << 12, 3 << 12, 4 << 12, 5 << 32, 6 << 32];
    for size in SIZES {
        for prefixes in [&[][..], &[0x67], &[0x41], &[0x42], &[0x67, 0x4f]] {
            // The `reg` field plays no part in the address.
            for modrm in (0..=u8::MAX).filter(|modrm| modrm & 0x38 == 0x28) {
                for sib in 0..=u8::MAX {
                    let bytes = [prefixes, &[0x8b, modrm, sib, 0x81, 0x92, 0xa3, 0xb4]].concat();
                    check_mmio(&bytes, size, &registers, bases, 0xffff_8000_ffff_fffe);
                }
            }
        }
    }
}

#[test]
fn loads_merge_as_a_cpu_does() {
    const OLD: u64 = 0x1111_2222_3333_4444;
    for (bytes, rax) in [
        (&[0x8a, 0x03][..], 0x1111_2222_3333_44f8), // mov al, [rbx]
        (&[0x8a, 0x23], 0x1111_2222_3333_f844),     // mov ah, [rbx]
        (&[0x66, 0x8b, 0x03], 0x1111_2222_3333_e7f8), // mov ax, [rbx]
        (&[0x8b, 0x03], 0xc5d6_e7f8),               // mov eax, [rbx]
        (&[0x48, 0x8b, 0x03], 0x0192_a3b4_c5d6_e7f8), // mov rax, [rbx]
        (&[0x0f, 0xb6, 0x03], 0xf8),                // movzx eax, byte [rbx]
        (&[0x66, 0x0f, 0xb6, 0x03], 0x1111_2222_3333_00f8), // movzx ax, byte [rbx]
        (&[0x66, 0x0f, 0xbe, 0x03], 0x1111_2222_3333_fff8), // movsx ax, byte [rbx]
        (&[0x0f, 0xbf, 0x03], 0xffff_e7f8),         // movsx eax, word [rbx]
        (&[0x48, 0x63, 0x03], 0xffff_ffff_c5d6_e7f8), // movsxd rax, [rbx]
    ] {
        let mmio = decode_mmio(bytes, CodeSize::Bits64).unwrap();
        let (mut registers, mut expected) = ([OLD; 16], [OLD; 16]);
        assert!(mmio.loads() && mmio.stored(&registers).is_none());
        mmio.complete(0x0192_a3b4_c5d6_e7f8, &mut registers);
        expected[0] = rax;
        assert_eq!(registers, expected, "{bytes:x?}");
    }
}

#[test]
fn stores_take_the_named_part_of_a_register() {
    let mut registers = [0; 16];
    (registers[0], registers[4]) = (0x1122_3344_5566_7788, 0x99);
    let decode = |bytes: &[u8]| decode_mmio(bytes, CodeSize::Bits64).unwrap();
    assert_eq!(decode(&[0x88, 0x23]).stored(&registers), Some(0x77)); // mov [rbx], ah
    assert_eq!(decode(&[0x40, 0x88, 0x23]).stored(&registers), Some(0x99)); // mov [rbx], spl
    assert!(!decode(&[0x88, 0x23]).loads());

    let exchange = decode(&[0x87, 0x03]); // xchg [rbx], eax
    assert!(exchange.loads());
    assert_eq!(exchange.stored(&registers), Some(0x5566_7788));
    exchange.complete(7, &mut registers);
    assert_eq!(registers[0], 7);
}
