//! Promises about the host that only its machine code can show.

use std::collections::{BTreeMap, BTreeSet};

use hardtack_bake::HostSource;
use hardtack_system_tests::{Appliance, folder};
use iced_x86::{
    CpuidFeature, Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register,
};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

const ENTRIES: [Mnemonic; 3] = [Mnemonic::Vmrun, Mnemonic::Vmlaunch, Mnemonic::Vmresume];
/// How the mnemonics start that move a guest's resident state.
const STATE: [&str; 7] = ["Fxrstor", "Fxsave", "Vmload", "Vmsave", "Xrstor", "Xsave", "Xsetbv"];

pub struct Function {
    pub name: String,
    /// Where it is in the ELF file.
    pub offset: usize,
    pub code: Vec<Instruction>,
}

/// The stock host's ELF file, and its compiled functions by address.
pub fn host() -> (Vec<u8>, BTreeMap<u64, Function>) {
    let bytes = HostSource::Stock.build().unwrap().elf().to_vec();
    let elf = object::File::parse(&*bytes).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let functions =
        elf.symbols().filter(|s| s.kind() == SymbolKind::Text && s.size() > 0).map(|s| {
            let code = text.data_range(s.address(), s.size()).unwrap().unwrap();
            let offset = code.as_ptr().addr() - bytes.as_ptr().addr();
            let code = Decoder::with_ip(64, code, s.address(), 0).into_iter().collect();
            (s.address(), Function { name: s.name().unwrap().into(), offset, code })
        });
    let functions = functions.collect();
    (bytes, functions)
}

/// The addresses of the functions with all these `parts` in their mangled names. There must be one,
/// so that no test goes on passing after a rename.
pub fn find(functions: &BTreeMap<u64, Function>, parts: &[&str]) -> Vec<u64> {
    let has_parts = |function: &Function| parts.iter().all(|part| function.name.contains(part));
    let found = Vec::from_iter(functions.iter().filter(|(_, f)| has_parts(f)).map(|(&at, _)| at));
    assert!(!found.is_empty(), "no function of the host is named {parts:?}");
    found
}

#[test]
fn the_smallest_host_has_under_300_kib_of_code() {
    let tiny = Appliance::with_guest("tiny").tiny("pvh", "once");
    let _image = tiny.set_host("backends", "'amd-v'").bake();
    let least = hardtack_bake::Appliance::load(&folder().join("appliance.toml"), &[]).unwrap();
    let host = least.host().build_for(&least).unwrap();
    let text = object::File::parse(host.elf()).unwrap().section_by_name(".text").unwrap().size();
    assert!(text < 300 << 10, "{text} bytes");
}

#[test]
fn only_the_state_switch_touches_x87_or_vector_registers() {
    let mut info = InstructionInfoFactory::new();
    let mut touches = |instruction: &Instruction| {
        use CpuidFeature::{AVX, FPU, FPU287, FPU387, FXSR, MMX, XSAVE, XSAVEC, XSAVEOPT, XSAVES};
        let units = [AVX, FPU, FPU287, FPU387, FXSR, MMX, XSAVE, XSAVEC, XSAVEOPT, XSAVES];
        let mut registers = info.info(instruction).used_registers().iter().map(|r| r.register());
        let mnemonic = instruction.mnemonic();
        registers.any(|r| r.is_vector_register() || r.is_mm() || r.is_st() || r.is_k())
            || matches!(mnemonic, Mnemonic::Ldmxcsr | Mnemonic::Stmxcsr)
            || mnemonic != Mnemonic::Xsetbv
                && instruction.cpuid_features().iter().any(|unit| units.contains(unit))
    };
    let (_, functions) = host();
    assert!(functions.len() > 100, "the host has lost its symbols");
    let users = functions.values().filter(|function| function.code.iter().any(&mut touches));
    let users: Vec<_> = users.map(|function| &function.name).collect();
    let switches =
        |name: &&String| name.contains("8Resident4load") || name.contains("8Resident4save");
    assert!(users.len() == 2 && users.iter().all(switches), "{users:#?}");
}

#[test]
fn the_inner_loop_reaches_no_indirect_branch_and_no_panic_and_moves_no_state() {
    let (_, functions) = host();
    // Before the loop, a vCPU that has just been given the CPU loads its state.
    let loaders = ["hardtack_svm5enter", "hardtack_vmx5enter"].map(|module| {
        let [loader] = find(&functions, &[module, "$4load17h"])[..] else {
            panic!("two in {module}")
        };
        loader
    });
    let loops = find(&functions, &["4vcpu8fastpath3run"]).into_iter();
    let mut queue = Vec::from_iter(loops.map(|at| (at, false, functions[&at].name.clone())));
    let (mut seen, mut faults, mut enters) =
        (BTreeSet::new(), Vec::new(), BTreeSet::<Mnemonic>::new());
    while let Some((address, is_loading, path)) = queue.pop() {
        if !seen.insert((address, is_loading)) {
            continue;
        }
        for instruction in &functions[&address].code {
            enters.extend(ENTRIES.iter().find(|&&entry| entry == instruction.mnemonic()));
            let name = format!("{:?}", instruction.mnemonic());
            if STATE.iter().any(|start| name.starts_with(start)) && !is_loading {
                faults.push(format!("{name} in {path}"));
            }
            if matches!(
                instruction.flow_control(),
                FlowControl::IndirectBranch | FlowControl::IndirectCall
            ) {
                faults.push(format!("indirect branch at {:#x} in {path}", instruction.ip()));
            } else if let target @ 1.. = instruction.near_branch_target() {
                let (&start, callee) = functions.range(..=target).next_back().unwrap();
                if callee.name.contains("panic") || callee.name.contains("fail") {
                    faults.push(format!("{} in {path}", callee.name));
                } else if start != address {
                    queue.push((
                        start,
                        is_loading || loaders.contains(&start),
                        format!("{path} > {}", callee.name),
                    ));
                }
            }
        }
    }
    assert_eq!(enters.len(), ENTRIES.len(), "an inner loop was not found: {enters:?}");
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn verw_comes_last_before_an_entry_and_clearing_registers_first_after_an_exit() {
    use FlowControl::{Call, Return};

    // The decoder counts an entry as a call.
    let stays = |i: &&Instruction| {
        ENTRIES.contains(&i.mnemonic()) || !matches!(i.flow_control(), Call | Return)
    };
    let mut entries = 0;
    for Function { name, code, .. } in host().1.values() {
        for at in (0..code.len()).filter(|&at| ENTRIES.contains(&code[at].mnemonic())) {
            // In between, only RDI is loaded, and only the doorbell and the launch state are read.
            let mut before = code[..at].iter().rev().take(12).skip_while(|i| match i.mnemonic() {
                Mnemonic::Mov => i.op0_register() == Register::RDI,
                Mnemonic::Add => i.op0_register() == Register::RSP,
                Mnemonic::Cmp | Mnemonic::Je | Mnemonic::Jne | Mnemonic::Jmp => true,
                other => ENTRIES.contains(&other),
            });
            assert_eq!(before.next().map(Instruction::mnemonic), Some(Mnemonic::Verw), "{name}");
            let cleared = (code[at..].iter().take_while(stays))
                .filter(|i| i.mnemonic() == Mnemonic::Xor && i.op0_register() == i.op1_register());
            // All but RSP, and RAX, which points at the vCPU.
            assert_eq!(BTreeSet::from_iter(cleared.map(Instruction::op0_register)).len(), 14);
            entries += 1;
        }
    }
    assert_eq!(entries, 2 * ENTRIES.len(), "each has a loop for direct interrupts too");
}

/// Translations outlive VMXOFF, and no emulator keeps any.
#[test]
fn invept_follows_vmxon() {
    let (_, functions) = host();
    let enables =
        |function: &&Function| function.code.iter().any(|i| i.mnemonic() == Mnemonic::Vmxon);
    let all = functions.values().filter(enables).flat_map(|it| &it.code).map(Instruction::mnemonic);
    let found = all.filter(|mnemonic| matches!(mnemonic, Mnemonic::Vmxon | Mnemonic::Invept));
    assert_eq!(Vec::from_iter(found), [Mnemonic::Vmxon, Mnemonic::Invept]);
}

#[test]
#[ignore = "slow"]
fn a_host_runs_with_only_the_features_that_its_appliance_needs() {
    let tiny = Appliance::with_guest("tiny").tiny("pvh", "once").set("interrupts", "'direct'");
    let (qemu, image) =
        (tiny.set_host("backends", "'amd-v'").qemu(), folder().join("appliance.img"));
    let least = hardtack_bake::Appliance::load(&folder().join("appliance.toml"), &[]).unwrap();
    least.bake(&least.host().build_for(&least).unwrap(), &image).unwrap();
    qemu.boot().expect("hardtack: tiny started");
}
