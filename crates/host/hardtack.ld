/* A position-independent bzImage that is also a PE file. The builder copies the loaded segments
   from hardtack_image_start to hardtack_payload, and appends the payload there.

   The loader puts 0x10000 at a multiple of 64 KiB. So relocation leaves the low 16 bits of every
   address alone, and those are the indices of defmt's strings. */
ENTRY(startup_64)

SECTIONS {
  . = 0xf000;
  hardtack_image_start = .;
  .setup : { KEEP(*(.setup)) }

  . = 0x10000;
  hardtack_sealed_start = .;
  .text : { KEEP(*(.head)) *(.text .text.*) }

  . = ALIGN(4096);
  hardtack_constants = .;
  .rodata : { *(.rodata .rodata.*) }
  .nmi_aborts : ALIGN(4) {
    hardtack_nmi_aborts = .; KEEP(*(.nmi_aborts)) hardtack_nmi_aborts_end = .;
  }
  .dynsym : { *(.dynsym) }
  .dynstr : { *(.dynstr) }
  .gnu.hash : { *(.gnu.hash) }
  .hash : { *(.hash) }
  .rela.dyn : ALIGN(8) { hardtack_rela_start = .; *(.rela .rela.*) hardtack_rela_end = .; }

  /* UEFI's data section starts here. What relocation writes is read-only in every address space
     after the boot map. */
  . = ALIGN(0x10000);
  hardtack_writable = .;
  .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) }
  .dynamic : { *(.dynamic) }
  .got : { *(.got .got.*) }

  . = ALIGN(4096);
  hardtack_data = .;
  .data : { *(.data .data.*) }
  hardtack_sealed_end = .;
  .bss : { hardtack_bss_start = .; *(.bss .bss.*) hardtack_bss_end = .; }

  .scratch : ALIGN(4096) { KEEP(*(.scratch)) }
  . = ALIGN(4096);
  hardtack_payload = .;

  /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note .note.*) }
}
