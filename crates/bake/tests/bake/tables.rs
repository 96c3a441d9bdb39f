//! The firmware's tables, found as a guest finds them and judged by `iasl` and `objdump`.

use crate::support::{LoadedGuest, TestDir};

fn sums_to_zero(bytes: &[u8]) -> bool {
    bytes.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte)) == 0
}

/// Follows the RSDP to every table and writes each to `<signature>.dat`.
fn dump_acpi(folder: &TestDir, guest: &LoadedGuest) -> Vec<String> {
    let rsdp = (0xe_0000..0x10_0000u64).step_by(16).find(|&at| guest.bytes(at, 8) == b"RSD PTR ");
    let rsdp = rsdp.unwrap();
    assert!(sums_to_zero(&guest.bytes(rsdp, 20)) && sums_to_zero(&guest.bytes(rsdp, 36)));
    let xsdt = guest.number(rsdp + 24, 8);
    let entries = (36..guest.number(xsdt + 4, 4)).step_by(8);
    let listed = Vec::from_iter(entries.map(|entry| guest.number(xsdt + entry, 8)));
    let (facs, dsdt) = (guest.number(listed[0] + 36, 4), guest.number(listed[0] + 140, 8));
    assert_eq!(facs % 64, 0);

    let dump = |at: u64| {
        let table = guest.bytes(at, guest.number(at + 4, 4));
        let signature = String::from_utf8(table[..4].into()).unwrap();
        assert!(at == facs || sums_to_zero(&table), "{signature}");
        folder.write(&format!("{signature}.dat"), table);
        signature
    };
    [xsdt, facs, dsdt].into_iter().chain(listed).map(dump).collect()
}

/// A disassembly without its offsets, comments or runs of spaces.
fn disassembly(folder: &TestDir, signature: &str) -> String {
    let script = format!(r"sed -E 's,^\[[^]]*\],,; s,//.*,,; s,/\*[^*]*\*/,,g' {signature}.dsl");
    folder.sh(&script).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn iasl_finds_no_fault() {
    let folder = TestDir::new();
    for keys in ["memory = '64M'", "memory = '1T'\ncpus = 64"] {
        let signatures = dump_acpi(&folder, &folder.boot(&format!("kernel = 'vmlinuz'\n{keys}")));
        assert_eq!(signatures, ["XSDT", "FACS", "DSDT", "FACP", "APIC", "MCFG"]);
        for signature in signatures {
            let read = folder.sh(&format!("iasl -d {signature}.dat; cat {signature}.dsl"));
            for complaint in ["error", "warning", "invalid", "incorrect", "****"] {
                assert!(!read.to_lowercase().contains(complaint), "{read}");
            }
            let compiled = folder.sh(&format!("iasl -we {signature}.dsl"));
            assert!(compiled.contains(" 0 Errors, 0 Warnings"), "{compiled}");
        }
    }
}

#[test]
fn acpi_describes_the_layout() {
    let folder = TestDir::new();
    dump_acpi(&folder, &folder.boot("kernel = 'vmlinuz'\nmemory = '5G'\ncpus = 3"));
    folder.sh("iasl -d FACP.dat APIC.dat MCFG.dat DSDT.dat");
    let facp = [
        "SCI Interrupt : 0009 SMI Command Port : 00000000",
        "PM1A Event Block Address : 00000600",
        "PM1A Control Block Address : 00000604",
        "PM Timer Block Address : 00000608",
        "RTC Century Index : 32",
        "8042 Present on ports 60/64 (V2) : 0 VGA Not Present (V4) : 1",
        "Control Method Power Button (V1) : 0",
        "32-bit PM Timer (V1) : 1",
        "Reset Register Supported (V2) : 1",
        "Hardware Reduced (V5) : 0",
        "Address : 000000000000060C Value to cause reset : 01",
    ];
    let apic = [
        "Local Apic Address : FEE00000 Flags (decoded below) : 00000001",
        "Processor ID : 02 Local Apic ID : 02",
        "Address : FEC00000 Interrupt : 00000000",
        "Source : 00 Interrupt : 00000002 Flags (decoded below) : 0000",
        "Source : 09 Interrupt : 00000009 Flags (decoded below) : 000D",
        "Interrupt Input LINT : 01",
    ];
    let mcfg = ["Base Address : 00000000E0000000", "End Bus Number : 00"];
    let dsdt = [
        "0xC0000000, 0xDFFFFFFF,",
        "0x0000000180000000, 0x000000057FFFFFFF,",
        "{ 0x0002FFFF, Zero, Zero, 0x12 }",
        "{ 0x001FFFFF, Zero, Zero, 0x17 }",
        "Memory32Fixed (ReadWrite, 0xE0000000, 0x00100000,",
        "\"QEMU0001\") Name (_CRS, ResourceTemplate () { IO (Decode16, 0x0505,",
        "Device (C002) { Name (_HID, \"ACPI0007\" ) Name (_UID, 0x02) } }",
        "Name (_S5, Package (0x04) { 0x05,",
    ];
    for (signature, facts) in
        [("FACP", &facp[..]), ("APIC", &apic), ("MCFG", &mcfg), ("DSDT", &dsdt)]
    {
        let text = disassembly(&folder, signature);
        facts.iter().for_each(|fact| assert!(text.contains(fact), "no `{fact}` in {text}"));
    }
}

#[test]
fn smbios_names_the_guest() {
    let web = TestDir::new().boot("kernel = 'vmlinuz'");
    let entry = web.bytes(0xf_0000u64, 24);
    assert!(entry.starts_with(b"_SM3_") && sums_to_zero(&entry));

    let table = web.bytes(web.number(0xf_0010, 8), web.number(0xf_000c, 4));
    let (mut rest, mut found) = (&table[..], Vec::new());
    while let [kind, len, ..] = *rest {
        let strings = &rest[len.into()..];
        let end = strings.windows(2).position(|pair| pair == [0, 0]).unwrap();
        found.push((kind, len, str::from_utf8(&strings[..end]).unwrap().rsplit('\0').next()));
        rest = &strings[end + 2..];
    }
    assert_eq!(found, [(0, 0x18, Some("01/01/2025")), (1, 0x1b, Some("web")), (127, 4, Some(""))]);
}

#[test]
fn the_reset_vector_writes_the_reset_control_register() {
    let folder = TestDir::new();
    folder.write("reset", folder.boot("kernel = 'vmlinuz'").bytes(0xf_fff0u64, 9));
    let code = folder.sh("objdump -D -b binary -m i8086 -M intel reset | cut -sf 3 | tr -s ' '");
    let code = Vec::from_iter(code.lines().map(str::trim));
    assert_eq!(code, ["mov dx,0xcf9", "mov al,0x6", "out dx,al", "hlt", "jmp 0x6"]);
}
