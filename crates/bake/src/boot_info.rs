//! What the builder decided about each guest's boot, and how that is recorded in an image.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Ends the trailer. It follows the JSON of every guest's [`BootInfo`], and that JSON's length.
const TRAILER_MAGIC: &[u8] = b"hardtack origins";

/// What a guest boots, and where that was found. It displays as a few lines.
///
/// A file is named as in the appliance file, except that an absolute path loses its folders.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BootInfo {
    /// The guest's name.
    #[serde(skip)]
    pub guest: String,
    /// The firmware that boots its disks, in place of a kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<String>,
    /// The digest of a container's image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// What a container runs, quoted as for a shell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The boot loader's menu entry that was taken, if any.
    pub entry: Option<String>,
    /// Where the kernel was found. An image of release 0.1.0 does not say.
    pub kernel: Option<String>,
    /// Where each initrd was found.
    pub initrds: Vec<String>,
    /// Whether the guest's last disk is a cloud-init seed.
    pub seed_disk: bool,
    /// The whole command line, as the kernel gets it.
    #[serde(skip)]
    pub cmdline: String,
}

impl BootInfo {
    /// The trailer to append to an image's log table. That table is an ELF file, and ELF readers
    /// ignore trailing bytes.
    pub(crate) fn trailer<'a>(guests: impl Iterator<Item = &'a Self>) -> Vec<u8> {
        let json = serde_json::to_vec(&Vec::from_iter(guests)).expect("it holds only strings");
        [&json[..], &(json.len() as u64).to_le_bytes(), TRAILER_MAGIC].concat()
    }

    /// Parses the trailer of a `log_table`. It has every field but `guest` and `cmdline`.
    pub(crate) fn from_trailer(log_table: &[u8]) -> Option<Vec<Self>> {
        let (rest, len) = log_table.strip_suffix(TRAILER_MAGIC)?.split_last_chunk()?;
        let start = rest.len().checked_sub(u64::from_le_bytes(*len).try_into().ok()?)?;
        serde_json::from_slice(&rest[start..]).ok()
    }
}

impl fmt::Display for BootInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seed = self.seed_disk.then_some(("seed", "a last disk, for cloud-init"));
        let rows = (self.image.iter().map(|image| ("image", image.as_str())))
            .chain(self.command.iter().map(|command| ("command", command.as_str())))
            .chain(self.entry.iter().map(|entry| ("entry", entry.as_str())))
            .chain(self.kernel.iter().map(|kernel| ("kernel", kernel.as_str())))
            .chain(self.initrds.iter().map(|initrd| ("initrd", initrd.as_str())))
            .chain([self
                .firmware
                .as_ref()
                .map_or(("cmdline", &*self.cmdline), |it| ("firmware", it))])
            .chain(seed);
        for (topic, text) in rows {
            writeln!(f, "  {topic:9}{}", printable(text))?;
        }
        Ok(())
    }
}

/// Escapes control characters, so that text from a disk image cannot inject escape sequences into
/// the terminal.
pub(crate) fn printable(text: &str) -> String {
    let show = |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(show).collect()
}
