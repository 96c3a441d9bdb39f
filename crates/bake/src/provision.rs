//! Guest provisioning: an archive over the initramfs, systemd credentials, and a cloud-init seed
//! disk.

pub mod archive;
pub mod guest_os;

use std::fs;
use std::io::{self, Cursor, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs::{Encoding, UTF_8};
use hardtack_types::{KIB, MIB, to_usize};

use crate::error::Spanned;
use crate::file_kind::FileKind;
use crate::input::InputFile;
use crate::{Error, Result, Size, ssh};

/// The room for credentials in the firmware's last 64 KiB, where SMBIOS is.
const MAX_CREDENTIALS_LEN: u64 = 60 * KIB;
pub const CREDENTIAL: &str = "io.systemd.credential.binary:";
const USER_DATA_LIMIT: u64 = 16 * MIB;
/// `ssh_keys` are for root, whose login cloud-init would disable. The user's own data overrides
/// this.
const VENDOR_DATA: &str = "#cloud-config\ndisable_root: false\n";
/// How the formats of user data start, in lower case (`cloudinit/handlers/__init__.py`).
const USER_DATA_STARTS: [&str; 8] = [
    "#cloud-config",
    "#!",
    "#include",
    "#cloud-boothook",
    "#part-handler",
    "## template: jinja",
    "content-type:",
    "mime-version:",
];

fn read(input: &InputFile, limit: u64) -> Result<Vec<u8>> {
    if input.len > limit {
        return Err(input.error(&format!("is over the limit of {}", Size(limit)), "shorten it"));
    }
    fs::read(input.real_path()).map_err(|e| Error::io("read", &input.path)(e).at(&input.span))
}

/// The SMBIOS strings by which systemd learns its credentials (systemd.system-credentials(7)). They
/// must leave `room` for the host's.
pub fn credentials(
    ssh_keys: &str,
    named: &[(&str, InputFile)],
    room: Spanned<usize>,
) -> Result<Vec<String>> {
    let string =
        |name: &str, bytes: &[u8]| format!("{CREDENTIAL}{name}={}", BASE64_STANDARD.encode(bytes));
    let keys = (!ssh_keys.is_empty()).then(|| string(ssh::CREDENTIAL, ssh_keys.as_bytes()));
    let mut strings = Vec::from_iter(keys);
    for (name, input) in named {
        if *name == ssh::CREDENTIAL && !ssh_keys.is_empty() {
            let cause = format!("`ssh_keys` is the credential {name} already");
            return Err(input.span.error(cause, "keep one of the two"));
        }
        strings.push(string(name, &read(input, MAX_CREDENTIALS_LEN)?));
        if strings.iter().map(|string| string.len() as u64 + 1).sum::<u64>() > MAX_CREDENTIALS_LEN {
            let room = Size(MAX_CREDENTIALS_LEN);
            let cause = format!("in base64, `credentials` and `ssh_keys` take more than {room}");
            return Err(input.span.error(cause, "put large files on a disk, or in `user_data`"));
        }
    }
    let len = strings.iter().map(|string| string.len() + 1).sum::<usize>() + room.value;
    if len as u64 > MAX_CREDENTIALS_LEN {
        let most = Size(MAX_CREDENTIALS_LEN);
        let cause =
            format!("this guest's credentials, secrets and machines' `env` take more than {most}");
        return Err(room.span.error(cause, "use fewer, or put large ones in `files`"));
    }
    Ok(strings)
}

/// The disk that cloud-init's NoCloud source looks for. The instance ID is not on it: that comes
/// through SMBIOS, as only the machine knows it.
pub fn seed_disk(guest: &str, user_data: &InputFile, ssh_keys: &str) -> Result<InputFile> {
    let bytes = clean_user_data(user_data)?;
    let mut meta_data = format!("local-hostname: \"{guest}\"\n");
    let mut files = vec![("user-data", &bytes[..])];
    if !ssh_keys.is_empty() {
        // JSON is valid YAML.
        let keys = serde_json::json!(Vec::from_iter(ssh_keys.lines()));
        meta_data += &format!("public-keys: {keys}\n");
        files.push(("vendor-data", VENDOR_DATA.as_bytes()));
    }
    files.insert(0, ("meta-data", meta_data.as_bytes()));
    let mut disk = vec![0; to_usize(MIB + (2 * bytes.len() as u64).next_multiple_of(MIB))];
    let mut format = || -> io::Result<()> {
        let options = fatfs::FormatVolumeOptions::new().volume_label(*b"CIDATA     ");
        fatfs::format_volume(Cursor::new(&mut disk[..]), options)?;
        let volume = fatfs::FileSystem::new(Cursor::new(&mut disk[..]), fatfs::FsOptions::new())?;
        for (name, bytes) in &files {
            volume.root_dir().create_file(name)?.write_all(bytes)?;
        }
        volume.unmount()
    };
    format().expect("the volume is in RAM, and has room");
    InputFile::from_bytes(user_data.path.clone(), &user_data.span, &disk)
}

/// The user data in UTF-8 with no BOM, as cloud-init silently ignores any other encoding.
fn clean_user_data(file: &InputFile) -> Result<Vec<u8>> {
    let bytes = read(file, USER_DATA_LIMIT)?;
    if matches!(file.kind, FileKind::Compressed { tool: "gzip", .. }) {
        return Ok(bytes);
    }
    let bytes = match Encoding::for_bom(&bytes) {
        Some((encoding, len)) if encoding == UTF_8 => bytes[len..].into(),
        Some((encoding, _)) => {
            let cause = format!("is in {}, and the guest gets it in UTF-8", encoding.name());
            file.warn(&cause, "save it as UTF-8");
            encoding.decode(&bytes).0.into_owned().into_bytes()
        }
        None => bytes,
    };
    let text = String::from_utf8_lossy(&bytes).trim_start().to_lowercase();
    let first_line = text.split_inclusive('\n').next().unwrap_or_default();
    if !text.is_empty() && !USER_DATA_STARTS.iter().any(|start| text.starts_with(start)) {
        let remedy =
            "make #cloud-config its first line, or #!/bin/sh for a script, and save it as UTF-8";
        file.warn("has no first line that cloud-init knows, so it will be ignored", remedy);
    } else if first_line.starts_with("#!") && first_line.ends_with("\r\n") {
        file.warn("is a script whose lines end in CRLF, which no shell takes", "save it with LF");
    }
    Ok(bytes)
}
