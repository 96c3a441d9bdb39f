//! `hardtack inspect`: what is in an image.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use clap::Args;
use hardtack_bake::{BootInfo, ImageFile, Size};
use hardtack_manifest::file::PayloadFile;
use hardtack_manifest::network::{Plan, Trailer};
use hardtack_manifest::seal::Seal;
use hardtack_manifest::{self as manifest, DiskRole, Extent, Restart};
use miette::{IntoDiagnostic, Result};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::print;
use crate::progress::Step;

/// Hashing a hole takes as long as hashing data, so a larger disk gets no hash.
const MAX_HASHED_LEN: u64 = 16 << 30;
/// The end of the year 9999, in milliseconds.
const MAX_DATE: u64 = 253_402_300_799_000;

#[derive(Args)]
pub struct Options {
    /// An image that `hardtack build` made
    image: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Contents {
    /// The name and hash that the host's boot banner shows.
    name: String,
    hash: String,
    size: u64,
    sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    update: Option<Update>,
    host: Host,
    guests: Vec<Guest>,
}

/// Each key is in base64, as the line of its .pub file has it.
#[derive(Serialize)]
struct Update {
    signer: Option<String>,
    signed: Option<String>,
    allow_downgrade: bool,
    keys: Vec<String>,
}

impl Update {
    fn of(seal: &Seal) -> Self {
        let date = SystemTime::UNIX_EPOCH + Duration::from_millis(seal.date.get().min(MAX_DATE));
        Self {
            signer: hardtack_bake::spell_key(&seal.signer),
            signed: seal.is_signed().then(|| humantime::format_rfc3339_seconds(date).to_string()),
            allow_downgrade: seal.allows_downgrade != 0,
            keys: seal.keys.iter().filter_map(hardtack_bake::spell_key).collect(),
        }
    }
}

#[derive(Serialize)]
struct Host {
    size: u64,
    features: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Guest {
    name: String,
    cpus: u8,
    memory: u64,
    restart: &'static str,
    cmdline: String,
    #[serde(flatten)]
    boot: BootInfo,
    parts: Vec<Part>,
    nics: Vec<Nic>,
}

/// Something that is loaded into a guest's RAM, or one of its disks.
#[derive(Serialize)]
struct Part {
    kind: &'static str,
    size: u64,
    stored: u64,
    sha256: Option<String>,
    read_only: bool,
    /// The partition or disk of the machine that holds it.
    target: Option<String>,
}

#[derive(Serialize)]
struct Nic {
    network: String,
    address: Option<String>,
    forward: Vec<String>,
}

pub fn run(Options { image, json }: &Options) -> Result<()> {
    let contents = Contents::of(image)?;
    match json {
        true => print(&(serde_json::to_string_pretty(&contents).into_diagnostic()? + "\n")),
        false => print(&format!("{}: {contents}", image.display())),
    }
}

impl Contents {
    fn of(path: &Path) -> Result<Self> {
        let step = Step::begin("hashing", path.display());
        let image = ImageFile::open(path)?;
        let payload = image.payload().manifest();
        let needs = image.needs();
        let plan = needs.networks;
        let trailer = needs.network_trailer;
        let mut guests = Vec::new();
        for ((index, guest), boot) in (0..=u8::MAX).zip(payload.guests()).zip(image.boot_info()) {
            guests.push(Guest {
                cmdline: boot.cmdline.clone(),
                boot,
                parts: parts(image.payload(), &guest, &step)?,
                nics: plan.iter().flat_map(|plan| nics(plan, &trailer, index)).collect(),
                name: guest.name.to_string(),
                cpus: guest.cpus,
                memory: guest.memory,
                restart: match guest.restart {
                    Restart::OnFailure => "on-failure",
                    Restart::Always => "always",
                    Restart::Never => "never",
                },
            });
        }
        let features = image.features().map(|all| all.into_iter().map(String::from).collect());
        let mut hash = Sha256::new();
        image.reader().and_then(|mut bytes| io::copy(&mut bytes, &mut hash)).into_diagnostic()?;
        Ok(Self {
            name: payload.host().name.to_string(),
            hash: format!("{:016x}", payload.hash()),
            size: image.size(),
            sha256: format!("{:x}", hash.finalize()),
            update: image.seal().map(Update::of),
            host: Host { size: image.payload_offset() as u64, features },
            guests,
        })
    }
}

/// The SHA-256 of a section of `len` bytes, with zeros for its holes.
fn sha256(
    payload: &PayloadFile,
    extent: Extent,
    len: u64,
    count: impl Fn(u64),
) -> io::Result<String> {
    let mut hash = Sha256::new();
    let mut done = 0;
    let mut add = |at: u64, bytes: &[u8]| {
        let mut hole = io::repeat(0).take(at.saturating_sub(done));
        io::copy(&mut hole, &mut hash).expect("a hash takes any bytes");
        hash.update(bytes);
        done = at + bytes.len() as u64;
        count(done);
    };
    payload.unpack(extent, &mut add)?;
    add(len, &[]);
    Ok(format!("{:x}", hash.finalize()))
}

fn parts(payload: &PayloadFile, guest: &manifest::Guest, step: &Step) -> Result<Vec<Part>> {
    let part = |kind, extent: Extent| -> Result<_> {
        let size = payload.section_len(extent).into_diagnostic()?;
        let hash = || sha256(payload, extent, size, |done| step.count(&guest.name, done, size));
        let sha256 =
            (1..=MAX_HASHED_LEN).contains(&size).then(hash).transpose().into_diagnostic()?;
        Ok(Part { kind, size, stored: extent.len, sha256, read_only: false, target: None })
    };
    // The tables come first, then the kernel, and the initrds lie above its entry.
    let loaded = guest.segments.iter().enumerate().map(|(index, segment)| match index {
        0 => part("tables", segment.section),
        _ if guest.firmware().is_some() => part("firmware", segment.section),
        _ if segment.at.0 <= guest.entry.eip.into() => part("kernel", segment.section),
        _ => part("initrd", segment.section),
    });
    let disks = guest.disks.iter().map(|disk| {
        let read_only = disk.read_only;
        let target = disk.target.map(|target| target.to_string());
        let kind = match guest.role_of(disk) {
            DiskRole::Block => "disk",
            DiskRole::CdRom => "cd-rom",
            DiskRole::Variables => "nvram",
        };
        Ok(Part { read_only, target, ..part(kind, disk.section)? })
    });
    loaded.chain(disks).collect()
}

fn nics(plan: &Plan, trailer: &Trailer, guest: u8) -> impl Iterator<Item = Nic> {
    let all = (0..=u8::MAX).map_while(|index| Some((index, plan.nic(index)?)));
    all.filter(move |(_, (nic, _))| nic.guest == guest).map(|(index, (nic, network))| {
        let forwards = trailer.forwards(plan).filter(|(forward, _)| forward.nic == index);
        Nic {
            network: network.name.to_string(),
            address: nic.address.get().map(|address| address.to_string()),
            forward: forwards.map(|(f, ports)| format!("{}:{ports}", f.protocol_name())).collect(),
        }
    })
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}, SHA-256 {}", Size(self.size), self.sha256)?;
        writeln!(f, "image: {}, hash {}", self.name, self.hash)?;
        if let Some(Update { signer, signed, allow_downgrade, keys }) = &self.update {
            if let Some((signer, date)) = signer.as_ref().zip(signed.as_ref()) {
                let downgrade = if *allow_downgrade { ", also as a downgrade" } else { "" };
                writeln!(f, "signed: {date} by {signer}{downgrade}")?;
            }
            keys.iter().try_for_each(|key| writeln!(f, "takes updates signed by: {key}"))?;
        }
        let features = self.host.features.iter().map(|all| format!(", with {}", all.join(", ")));
        writeln!(f, "host: {}{}", Size(self.host.size), String::from_iter(features))?;
        self.guests.iter().try_for_each(|guest| guest.fmt(f))
    }
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, cpus, restart, .. } = self;
        let plural = if *cpus == 1 { "" } else { "s" };
        let memory = Size(self.memory);
        writeln!(f, "\nguest {name}: {cpus} CPU{plural}, {memory} of RAM, restart {restart}")?;
        write!(f, "{}", self.boot)?;
        writeln!(f, "  {:6} {:>7} {:>7}  SHA-256", "part", "size", "stored")?;
        for Part { kind, size, stored, sha256, read_only, target } in &self.parts {
            let [size, stored] = [size, stored].map(|&bytes| Size(bytes).to_string());
            write!(f, "  {kind:6} {size:>7} {stored:>7}  {}", sha256.as_deref().unwrap_or("-"))?;
            let notes = [target.as_deref(), read_only.then_some("read-only")];
            notes.iter().flatten().try_for_each(|note| write!(f, ", {note}"))?;
            writeln!(f)?;
        }
        for Nic { network, address, forward } in &self.nics {
            write!(f, "  on network {network}")?;
            if let Some(address) = address {
                write!(f, " as {address}")?;
            }
            forward.iter().try_for_each(|forward| write!(f, ", {forward}"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}
