//! What a guest sets itself up from: an archive over its initramfs, credentials, and a seed disk.

pub mod archive;

use std::fs;
use std::io::{self, Cursor, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hardtack_types::{KIB, MIB, to_usize};

use crate::input::Input;
use crate::{Error, Result, Size, ssh};

/// What the firmware's last 64 KiB have room for.
const CREDENTIAL_ROOM: u64 = 60 * KIB;
const USER_DATA_LIMIT: u64 = 16 * MIB;

fn read(input: &Input, limit: u64) -> Result<Vec<u8>> {
    if input.len > limit {
        return Err(input.error(&format!("is over the limit of {}", Size(limit)), "shorten it"));
    }
    fs::read(input.location()).map_err(|e| Error::io("read", &input.path)(e).at(&input.place))
}

/// The SMBIOS strings by which systemd learns its credentials (systemd.system-credentials(7)).
pub fn credentials(ssh_keys: &str, named: &[(&str, Input)]) -> Result<Vec<String>> {
    let string = |name: &str, bytes: &[u8]| {
        format!("io.systemd.credential.binary:{name}={}", BASE64_STANDARD.encode(bytes))
    };
    let keys = (!ssh_keys.is_empty()).then(|| string(ssh::CREDENTIAL, ssh_keys.as_bytes()));
    let mut strings = Vec::from_iter(keys);
    for (name, input) in named {
        if *name == ssh::CREDENTIAL && !ssh_keys.is_empty() {
            let cause = format!("`ssh_keys` is the credential {name} already");
            return Err(input.place.error(cause, "keep one of the two"));
        }
        strings.push(string(name, &read(input, CREDENTIAL_ROOM)?));
        if strings.iter().map(|string| string.len() as u64 + 1).sum::<u64>() > CREDENTIAL_ROOM {
            let room = Size(CREDENTIAL_ROOM);
            let cause = format!("in base64, `credentials` and `ssh_keys` take more than {room}");
            return Err(input.place.error(cause, "put large files on a disk, or in `user_data`"));
        }
    }
    Ok(strings)
}

/// The disk that cloud-init's NoCloud source looks for. The instance ID is not on it: that comes
/// through SMBIOS, as only the machine knows it.
pub fn seed_disk(guest: &str, user_data: &Input) -> Result<Input> {
    let bytes = read(user_data, USER_DATA_LIMIT)?;
    // cloud-init goes by the first line, and would silently ignore one that starts with a BOM.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let meta_data = format!("local-hostname: \"{guest}\"\n");
    let mut disk = vec![0; to_usize(MIB + (2 * user_data.len).next_multiple_of(MIB))];
    let mut format = || -> io::Result<()> {
        let options = fatfs::FormatVolumeOptions::new().volume_label(*b"CIDATA     ");
        fatfs::format_volume(Cursor::new(&mut disk[..]), options)?;
        let volume = fatfs::FileSystem::new(Cursor::new(&mut disk[..]), fatfs::FsOptions::new())?;
        for (name, bytes) in [("meta-data", meta_data.as_bytes()), ("user-data", bytes)] {
            volume.root_dir().create_file(name)?.write_all(bytes)?;
        }
        volume.unmount()
    };
    format().expect("the volume is in RAM, and has room");
    Input::of(user_data.path.clone(), &user_data.place, &disk)
}
