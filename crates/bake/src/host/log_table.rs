//! The defmt table, as an ELF file with nothing else in it, so that any defmt tool can read it.

use hardtack_types::to_usize;
use object::read::elf::ElfFile64;
use object::write::{self, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, Object, ObjectSection, ObjectSymbol, SectionKind,
    SymbolFlags, SymbolKind, SymbolScope,
};

const SECTION: &str = ".defmt";
/// Symbols outside the section that give the wire format and its encoding.
const SETTINGS: [&str; 2] = ["_defmt_version_ = ", "_defmt_encoding_ = "];

pub fn extract(host: &ElfFile64<Endianness>) -> Result<Vec<u8>, String> {
    let mut table = write::Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    if let Some(section) = host.section_by_name(SECTION) {
        // A message's number is its symbol's address, so the copy starts at address zero.
        let start =
            u16::try_from(section.address()).map_err(|_| "it is not linked with defmt.x")?;
        let mut data = vec![0; to_usize(start.into())];
        data.extend(section.data().map_err(|error| error.to_string())?);
        let copy = table.add_section(Vec::new(), SECTION.into(), SectionKind::Other);
        table.set_section_data(copy, data, 1);

        for symbol in host.symbols() {
            let name = symbol.name().unwrap_or_default();
            let section = if symbol.section_index() == Some(section.index()) {
                SymbolSection::Section(copy)
            } else if SETTINGS.iter().any(|setting| name.contains(setting)) {
                SymbolSection::Absolute
            } else {
                continue;
            };
            table.add_symbol(write::Symbol {
                name: name.into(),
                value: symbol.address(),
                size: symbol.size(),
                kind: SymbolKind::Data,
                scope: SymbolScope::Compilation,
                weak: false,
                section,
                flags: SymbolFlags::None,
            });
        }
    }
    table.write().map_err(|error| error.to_string())
}
