//! Finds and decodes the instruction that a guest exited on, for either vendor.
//!
//! The walker and the decoders read guest RAM and never write it. Another vCPU can change the
//! instruction or the page tables between the exit and the read, so every result is untrusted:
//! check it against what the hardware reported.
//!
//! ```
//! use hardtack_emulate::{CodeSize, decode_mmio};
//! use hardtack_types::Width;
//!
//! // movsx eax, byte [rbx + 8]
//! let mmio = decode_mmio(&[0x0f, 0xbe, 0x43, 0x08], CodeSize::Bits64).unwrap();
//! let mut registers = [0; 16];
//! registers[3] = 0xfee0_0000;
//! assert_eq!((mmio.length, mmio.width), (4, Width::Byte));
//! assert_eq!(mmio.effective_address(&registers, 0x1000), 0xfee0_0008);
//!
//! mmio.complete(0x80, &mut registers);
//! assert_eq!(registers[0], 0xffff_ff80);
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

#[doc(hidden)]
pub mod interpreter;
mod mmio;
mod operand;
mod paging;
mod reader;
mod spec;
mod system;

pub use mmio::{Mmio, MmioDecoder, Operation, Source, decode_mmio};
pub use operand::{Register, Registers, Segment};
pub use paging::{Fetched, Paging, WalkError};
pub use reader::{CodeSize, DecodeError};
pub use spec::opcode;
pub use system::{CrAccess, CrOperation, StringIo, decode_cr, decode_string_io, length_of};
