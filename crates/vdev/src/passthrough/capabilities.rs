//! Walks a real function's lists of capabilities, and decides what its guest may do with each.

use hardtack_types::{low8, low16, pci};

use super::{Physical, spec};

/// As many capabilities as fit, which cuts a list that loops short.
const MAX_STANDARD: usize = 48;
const MAX_EXTENDED: usize = 480;

/// A set of configuration dwords.
#[derive(Default)]
struct Dwords([u64; 16]);

impl Dwords {
    fn insert(&mut self, register: u16) {
        if let Some(word) = self.0.get_mut(usize::from(register >> 8)) {
            *word |= 1 << (register >> 2 & 63);
        }
    }

    fn contains(&self, register: u16) -> bool {
        self.0
            .get(usize::from(register >> 8))
            .is_some_and(|word| word >> (register >> 2 & 63) & 1 != 0)
    }
}

/// Where those start that the host acts on.
#[derive(Default)]
pub struct Capabilities {
    pub power: Option<u16>,
    pub msi: Option<u16>,
    pub msix: Option<u16>,
    pub express: Option<u16>,
    pub advanced: Option<u16>,
    /// The headers that the guest sees as null capabilities.
    hidden: Dwords,
    /// The dwords of standard capabilities that the guest cannot write.
    guarded: Dwords,
}

/// The word after a standard capability's ID and link.
pub fn flags(physical: &dyn Physical, at: u16) -> u16 {
    low16((physical.read_config(at) >> 16).into())
}

impl Capabilities {
    pub fn of(physical: &dyn Physical) -> Self {
        let mut this = Self::default();
        let list = heapless::Vec::<_, MAX_STANDARD>::from_iter(standard(physical));
        for &at in &list {
            let next = list.iter().copied().filter(|&other| other > at).min();
            let room = next.unwrap_or(spec::CFG_SPACE_SIZE).wrapping_sub(at);
            let len = this.classify(at, physical.read_config(at)).unwrap_or(room);
            (at..at.wrapping_add(len)).for_each(|register| this.guarded.insert(register));
        }
        for (at, id) in extended(physical).take(this.express.map_or(0, |_| MAX_EXTENDED)) {
            use spec::{EXT_CAP_ID_DSN, EXT_CAP_ID_DVSEC, EXT_CAP_ID_PWR, EXT_CAP_ID_VNDR};
            if !matches!(id, EXT_CAP_ID_DSN | EXT_CAP_ID_PWR | EXT_CAP_ID_VNDR | EXT_CAP_ID_DVSEC) {
                this.hidden.insert(at);
            }
        }
        this
    }

    /// Records a standard capability, and returns how many of its bytes to guard, if that is known.
    fn classify(&mut self, at: u16, header: u32) -> Option<u16> {
        let flags = low16((header >> 16).into());
        let (slot, len) = match low8(header.into()) {
            pci::CAP_ID_VNDR | spec::CAP_ID_VPD | spec::CAP_ID_DBG => return Some(0),
            spec::CAP_ID_SSVID | spec::CAP_ID_SATA => return Some(0),
            pci::CAP_ID_PCIX if flags & spec::X_CMD_VERSION == 0 => {
                return Some(spec::PCIX_SIZEOF_V0);
            }
            pci::CAP_ID_PCIX => return Some(spec::PCIX_SIZEOF_V1),
            pci::CAP_ID_PM => (&mut self.power, spec::PM_SIZEOF),
            pci::CAP_ID_MSI => (&mut self.msi, super::msi::size(flags)),
            pci::CAP_ID_MSIX => (&mut self.msix, pci::CAP_MSIX_SIZEOF.into()),
            pci::CAP_ID_EXP if flags & spec::EXP_FLAGS_VERS < 2 => {
                (&mut self.express, spec::EXP_SIZEOF_V1)
            }
            pci::CAP_ID_EXP => (&mut self.express, spec::EXP_SIZEOF_V2),
            spec::CAP_ID_AF => {
                self.hidden.insert(at);
                (&mut self.advanced, spec::AF_SIZEOF)
            }
            _ => {
                self.hidden.insert(at);
                return None;
            }
        };
        if slot.is_none() && at.wrapping_add(len) <= spec::CFG_SPACE_SIZE {
            *slot = Some(at);
        } else {
            self.hidden.insert(at);
        }
        Some(len)
    }

    /// What the guest reads of a dword that has no virtual copy.
    pub fn filter(&self, register: u16, value: u32) -> u32 {
        let is_standard = register < spec::CFG_SPACE_SIZE;
        match self.hidden.contains(register) {
            true if is_standard => value & !spec::CAP_ID,
            true => value & !spec::EXT_CAP_ID_AND_VERSION,
            false if is_standard || self.express.is_some() => value,
            false => u32::MAX,
        }
    }

    /// Whether a register is the vendor's own, which the function's driver may write.
    pub fn is_open(&self, register: u16) -> bool {
        (pci::STD_HEADER_SIZEOF.into()..spec::CFG_SPACE_SIZE).contains(&register)
            && !self.guarded.contains(register)
    }
}

fn standard(physical: &dyn Physical) -> impl Iterator<Item = u16> {
    let follow = |link: u32| {
        Some(low16((link & 0xfc).into())).filter(|&at| at >= pci::STD_HEADER_SIZEOF.into())
    };
    let has_list = flags(physical, pci::COMMAND.into()) & pci::STATUS_CAP_LIST != 0;
    let first = follow(physical.read_config(pci::CAPABILITY_LIST.into())).filter(|_| has_list);
    core::iter::successors(first, move |&at| follow(physical.read_config(at) >> 8))
        .take(MAX_STANDARD)
}

/// The offset and ID of each extended capability, perhaps without end.
fn extended(physical: &dyn Physical) -> impl Iterator<Item = (u16, u16)> {
    let follow = |&at: &u16| {
        let next = low16((physical.read_config(at) >> spec::EXT_CAP_NEXT_SHIFT & !3).into());
        (next >= spec::CFG_SPACE_SIZE).then_some(next)
    };
    let offsets = core::iter::successors(Some(spec::CFG_SPACE_SIZE), follow);
    offsets.map(|at| (at, low16(physical.read_config(at).into())))
}
