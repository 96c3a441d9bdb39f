//! Checks whether the operating system in a Linux guest can act on its provisioning keys.

use hardtack_manifest::limit;

use super::archive::HOOK_FOLDER;
use crate::config::provision::Data;
use crate::discover::Volumes;
use crate::error::Spanned;
use crate::initrd::{Initrd, Listing};
use crate::{cmdline, config};

const INIT: &[&str] = &["sbin/init", "usr/sbin/init", "usr/lib/systemd/systemd"];
const SYSTEMD: &[&str] = &["usr/lib/systemd/systemd", "lib/systemd/systemd"];
const CLOUD_INIT: &[&str] = &["usr/bin/cloud-init", "etc/cloud/cloud.cfg", "etc/cloud/cloud.cfg.d"];
/// Smaller programs that read the same seed disk.
const LIKE_CLOUD_INIT: &[&str] = &["usr/sbin/tiny-cloud", "sbin/tiny-cloud", "sbin/cirros-ds"];
/// Signs that cloud-init already has a data source, or is disabled.
const CLOUD_INIT_CONFIGURED: &[&str] = &[
    "var/lib/cloud/seed/nocloud/meta-data",
    "var/lib/cloud/seed/nocloud-net/meta-data",
    "etc/cloud/cloud-init.disabled",
];
const SEED_LABELS: [&str; 2] = ["cidata", "config-2"];
const SSH_SERVER: &[&str] = &["usr/sbin/sshd", "usr/bin/sshd", "sbin/sshd", "usr/sbin/dropbear"];
/// The stock Alpine's script, which takes the keys from SMBIOS and installs a server.
const ALPINE_SCRIPT: &[&str] = &["etc/local.d/network.start"];

/// A guest's operating system, by where its root file system is.
pub enum GuestOs<'a> {
    Initramfs(&'a Listing),
    Disks(Vec<&'a Volumes>),
    /// Built into the kernel, on the network, or on a disk of the machine's.
    Elsewhere {
        leaves_initramfs: bool,
    },
}

impl<'a> GuestOs<'a> {
    pub fn of(guest: &config::Guest, initrd: &'a Initrd, images: &'a [Option<Volumes>]) -> Self {
        let (line, listing) = (&guest.cmdline.value, &initrd.listing);
        let disks = Vec::from_iter(images.iter().flatten());
        if cmdline::has(line, "rdinit") {
            Self::Elsewhere { leaves_initramfs: false }
        } else if listing.is_final_root() && !cmdline::has(line, "root") {
            Self::Initramfs(listing)
        } else if disks.is_empty() || listing.is_empty() && !cmdline::names_root(line) {
            Self::Elsewhere { leaves_initramfs: cmdline::names_root(line) }
        } else {
            Self::Disks(disks)
        }
    }

    /// Whether it has any of `paths`, or `None` if the builder cannot tell.
    fn has(&self, paths: &[&str]) -> Option<bool> {
        match self {
            Self::Initramfs(listing) => Some(paths.iter().any(|path| listing.has(path))),
            Self::Disks(disks) => {
                let volumes = || disks.iter().flat_map(|disk| &disk.readable);
                let has = |paths: &[&str]| {
                    volumes().any(|volume| {
                        let is_there =
                            |path: String| volume.has(&path) || volume.link(&path).is_some();
                        paths.iter().any(|path| is_there(format!("/{path}")))
                    })
                };
                let is_all_seen =
                    || disks.iter().all(|disk| disk.unreadable.is_empty()) && has(INIT);
                Some(has(paths)).filter(|&found| found || is_all_seen())
            }
            Self::Elsewhere { .. } => None,
        }
    }

    fn lacks(&self, kinds: &[&[&str]]) -> bool {
        kinds.iter().all(|paths| self.has(paths) == Some(false))
    }

    /// Warns of each provisioning key that can have no effect, and gives a cloud image the seed
    /// disk that it needs.
    pub fn check_and_add_seed(&self, guest: &mut config::Guest, initramfs: &Listing) {
        let name = guest.name();
        let provision = &guest.provision;
        let instead = match (self.has(CLOUD_INIT), self.has(SYSTEMD)) {
            (Some(true), _) => "use write_files in `user_data`",
            (_, Some(true)) => "use `credentials`: \"tmpfiles.extra\" writes any file",
            _ => "put them into the disk image",
        };
        if let Some((_, data)) = provision.files.first()
            && matches!(self, Self::Disks(_) | Self::Elsewhere { leaves_initramfs: true })
            && !initramfs.has_folder(HOOK_FOLDER)
        {
            let cause =
                format!("`files` go into the initramfs, which {name} leaves for its root disk");
            data.span().warn(cause, format!("unless they are for the initrd's own use, {instead}"));
        }
        if let Some(data) =
            provision.user_data.as_ref().filter(|_| self.lacks(&[CLOUD_INIT, LIKE_CLOUD_INIT]))
        {
            let cause = format!("`user_data` is for cloud-init, which {name} does not have");
            data.span().warn(cause, "use a cloud image, or else `credentials` or `files`");
        }
        if let Some((_, data)) = provision.credentials.first().filter(|_| self.lacks(&[SYSTEMD])) {
            let cause = format!("`credentials` are for systemd, which {name} does not have");
            data.span()
                .warn(cause, "unless the guest reads SMBIOS itself, use `files` or `user_data`");
        }
        let others = [CLOUD_INIT, LIKE_CLOUD_INIT, ALPINE_SCRIPT];
        if let Some(key) = guest.ssh_keys.first().filter(|_| self.lacks(&others)) {
            if self.lacks(&[SSH_SERVER]) {
                key.span.warn(
                    format!("{name} has no SSH server for its `ssh_keys`"),
                    "install one in its image",
                );
            } else if self.lacks(&[SYSTEMD]) {
                let cause =
                    format!("{name} has neither systemd nor cloud-init to take its `ssh_keys`");
                key.span.warn(cause, "put them in its /root/.ssh/authorized_keys");
            }
        }
        if provision.user_data.is_none() && self.needs_seed(guest) {
            if guest.disks.iter().flatten().count() == limit::DISKS {
                let cause = format!(
                    "{name} has no room for one more disk, from which cloud-init would set it up"
                );
                return guest.span.warn(cause, "remove one of `disks`");
            }
            let nothing = Spanned { value: "#cloud-config\n{}\n".into(), span: guest.span.clone() };
            guest.provision.user_data = Some(Data::Text(nothing));
        }
    }

    /// Whether to add an empty seed. Without a data source, cloud-init sets up no network and makes
    /// no SSH host keys.
    fn needs_seed(&self, guest: &config::Guest) -> bool {
        let Self::Disks(disks) = self else { return false };
        let mut labels =
            disks.iter().flat_map(|disk| &disk.readable).map(|volume| volume.label.trim());
        let is_configured = ["ds", "ci.ds", "ci.datasource", "cloud-init"]
            .iter()
            .any(|name| cmdline::has(&guest.cmdline.value, name))
            || labels.any(|label| SEED_LABELS.iter().any(|seed| seed.eq_ignore_ascii_case(label)))
            || self.has(CLOUD_INIT_CONFIGURED) == Some(true);
        let has_keys = !guest.ssh_keys.is_empty();
        !is_configured
            && match self.has(&[CLOUD_INIT, LIKE_CLOUD_INIT].concat()) {
                Some(has_it) => has_it && (has_keys || !guest.nics.is_empty()),
                None => has_keys && disks.iter().any(|disk| !disk.unreadable.is_empty()),
            }
    }
}
