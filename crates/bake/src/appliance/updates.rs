//! An appliance's keys, its signing, and its guests' disks for updates.

use std::path::Path;
use std::time::{Duration, SystemTime};

use hardtack_manifest::{limit, slots};
use hardtack_types::low32;

use super::files::{open_beside, product};
use super::guest::Disk;
use super::{Appliance, Guest};
use crate::config::update::{TRIAL, Update};
use crate::config::{self, pci};
use crate::error::{SourceSpan, Spanned};
use crate::image::sealing::{Sealing, Signer};
use crate::{Result, keys};

/// If `guest` is the updater, gives it the stock kernel and initrd.
pub fn take_products(guest: &mut config::Guest) {
    if guest.is_updater {
        guest.kernel = Some(product("kernel", &guest.span));
        guest.initrds = Some(vec![product("initrd", &guest.span)]);
    }
}

/// Gives `guest` the disk that `span` asks for.
pub fn add_disk(guest: &mut Guest, span: SourceSpan, has_pci: bool) -> Result<()> {
    let most = if has_pci { pci::MAX_DISKS } else { limit::DISKS };
    if guest.disks.len() >= most {
        return Err(span.error(
            format!("this is one more disk, and the limit is {most}"),
            "remove one of `disks`",
        ));
    }
    let (content, target) = (Spanned { value: Default::default(), span }, slots::target());
    guest.disks.push(Disk {
        content,
        read_only: false,
        overlay: 0,
        keep_changes: false,
        target,
        kernel: 0,
    });
    Ok(())
}

impl Appliance {
    /// Applies the `[update]` of the appliance `file`.
    pub(super) fn take_updates(&mut self, file: &Path, update: &Update) -> Result<()> {
        let mut keys = Vec::new();
        for typed in &update.keys {
            let input = open_beside(file, typed)?;
            keys.push(keys::read_public(&input.path).map_err(|error| error.at(&typed.span))?);
            self.inputs.push(input.path);
        }
        self.sealing = Some(Sealing { keys, slot_len: Some(update.slot_len), signer: None });
        self.set_trial(update.trial);
        Ok(())
    }

    fn set_trial(&mut self, times: [Duration; 2]) {
        [self.trailer.trial, self.trailer.trial_deadline] =
            times.map(|it| low32(it.as_secs()).into());
    }

    /// Has the image signed by the private key in the file `key`, as of `date`. Call it before the host
    /// is built. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn sign(&mut self, key: &Path, date: SystemTime, allows_downgrade: bool) -> Result<()> {
        let (pair, date) = (keys::read_private(key)?, date.duration_since(SystemTime::UNIX_EPOCH));
        let date = date.unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX);
        if self.sealing.is_none() {
            self.set_trial(TRIAL);
            self.features.extend(self.signing_features.take().transpose()?.unwrap_or_default());
        }
        self.sealing.get_or_insert_default().signer = Some(Signer { pair, date, allows_downgrade });
        self.inputs.push(key.into());
        Ok(())
    }
}
