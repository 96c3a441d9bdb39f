//! PCI bus 0: how a guest addresses configuration space, and the parts that functions share.
//!
//! There is no bus object, so that each function can sit behind a lock of its own. The caller
//! turns an access into a [`ConfigAddress`] and hands it to the function in that slot. An access
//! that names no function reads as all ones.
//!
//! ```
//! use hardtack_types::Width;
//! use hardtack_vdev::pci::{ConfigAddress, HostBridge};
//!
//! let class = ConfigAddress::from_ecam(0x0a).unwrap();
//! assert_eq!(class.slot, HostBridge::SLOT);
//! assert_eq!(HostBridge.read_config(class.register, Width::Word), 0x0600);
//! ```

mod address;
mod header;
mod msix;
mod q35;

pub(crate) use address::ByteLanes;
pub use address::{ConfigAddress, ConfigPorts, PortRead};
pub use header::HostBridge;
pub(crate) use header::{Header, Identity};
pub(crate) use msix::Msix;
#[doc(hidden)]
pub use q35::Q35;
