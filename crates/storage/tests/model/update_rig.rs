//! Small sealed images, and a machine that boots and takes them as the host does.

use ed25519_compact::{KeyPair, Seed};
use hardtack_manifest::handover::Roster;
use hardtack_manifest::seal::{Capacity, CheckedImage, Hasher, OwnFile, Seal};
use hardtack_manifest::slots;
use hardtack_storage::update::{
    BootRecord, Failure, Link, News, Port, Refusal, Slots, Staging, Standing, UpdateReceiver,
};
use hardtack_storage::{IO_CHUNK, Op, Pipes, Why};
use hardtack_sync::Lock;
use hardtack_types::{GIB, MIB, low32, to_usize};
use zerocopy::{FromZeros, IntoBytes};

use crate::rig::{Guest, LIMITS, Rig};

pub const PAGE: usize = 4096;
pub const SLOT: usize = 1 << 20;
/// The pages of an image: its first, code, data, zeros, the payload, and the tail.
const PAGES: [usize; 6] = [1, 2, 1, 1, 12, 3];

pub fn blank() -> Vec<u8> {
    vec![0; to_usize(slots::partition_len(MIB))]
}

fn key(number: u8) -> KeyPair {
    KeyPair::from_seed(Seed::new([number; 32]))
}

/// An image that is named by one letter. Keys are numbered, and a `signer` of zero is none.
pub fn image_with(name: char, signer: u8, keys: &[u8], change: impl FnOnce(&mut Seal)) -> Vec<u8> {
    let len = PAGES.iter().sum::<usize>() * PAGE;
    let mut first = vec![0; PAGE];
    b"HdrS".write_to_prefix(&mut first[0x202..]).unwrap();
    low32((len - PAGE) as u64).write_to_prefix(&mut first[0x260..]).unwrap();
    low32(3 * PAGE as u64).write_to_prefix(&mut first[0x134..]).unwrap();
    let [code, data, zeros, payload] = [(1, 0xc0), (2, 0xda), (3, 0), (4, name as u8)]
        .map(|(part, byte)| vec![byte; PAGES[part] * PAGE]);
    let mut file = [&first[..], &code, &data, &zeros, &payload, &first, &data, &zeros].concat();

    let mut seal = Seal::blank();
    (seal.len, seal.name[0], seal.date) = ((len as u64).into(), name as u8, u64::from(name).into());
    seal.needs.backends = [1, 0];
    Roster::new([[name as u8; 32]].into_iter()).write_to_prefix(&mut file[len - PAGE..]).unwrap();
    seal.keys.iter_mut().zip(keys).for_each(|(to, &number)| *to = *key(number).pk);
    change(&mut seal);
    let mut hasher = Hasher::new(&seal);
    file.chunks(1000).for_each(|chunk| hasher.update(chunk));
    seal.digest = hasher.digest();
    if signer != 0 {
        seal.signer = *key(signer).pk;
        seal.signature = *key(signer).sk.sign(seal.message(), None);
    }
    seal.write_to_suffix(&mut file).unwrap();
    file
}

/// One that key 1 signs, and that takes that key's. A later letter is a later image.
pub fn image(name: char) -> Vec<u8> {
    image_with(name, 1, &[1], |_| ())
}

pub struct Machine {
    pub rig: Rig,
    pub guest: Guest,
    /// Absent if the boot could not open the slots.
    receiver: Option<UpdateReceiver>,
    /// The name of the image that runs.
    pub name: char,
    pub failure: Option<(char, Failure)>,
    pub complaints: Vec<Why>,
    /// How the last image fared: whether it was new.
    pub verdict: Option<Result<bool, Refusal>>,
    pub has_passed: bool,
}

impl Machine {
    /// Its disk finishes `budget` commands, and then the power goes.
    pub fn boot(disk: Vec<u8>, budget: usize, loader: &[u8]) -> Self {
        let len = disk.len() as u64;
        let (mut rig, [mut guest, own]) = Rig::with_parts(disk, budget, len, 0);
        rig.state().is_stuck = true;
        let (mut complaints, mut file) = (Vec::new(), &*loader.to_vec().leak());
        let copies = || Box::leak(Box::new(<[BootRecord; 2]>::new_zeroed()));
        let opened = rig.with_blocking_disk(|disk| {
            let load = &mut |slots: &mut Slots, entry: &hardtack_storage::update::Entry| {
                let bytes = vec![0; loader.len()].leak();
                slots.read(entry, bytes)?;
                CheckedImage::new(bytes, &entry.seal, &|| ()).ok_or("damaged")
            };
            let seal = Seal::ending(loader).unwrap();
            let chosen = Slots::open(disk, 0..len, copies())?
                .choose(seal, load, &mut |_, why| complaints.push(why));
            file = chosen.map_or(file, |image| image.bytes());

            // A host that runs has changed its data, and has no first page.
            let host = [&file[PAGE..3 * PAGE], &[0xff; 2 * PAGE]].concat();
            let own = OwnFile::new(&host, &file[5 * PAGE..], 3 * PAGE as u64).unwrap();
            let (mut slots, buffer) = (Slots::open(disk, 0..len, copies())?, &mut [0; IO_CHUNK]);
            let failure = slots.settle(own.seal, buffer)?;
            slots.keep(&own, buffer)?;
            Ok((slots.record, failure))
        });
        let (record, failure) = opened.map_err(|why| complaints.push(why)).ok().unzip();

        let pipes = Box::leak(Box::new(Pipes::new_zeroed()));
        let ((sender, requests), (answers, receiver)) =
            (pipes.requests.split(), pipes.answers.split());
        let link = Link {
            requests: std::mem::replace(&mut guest.requests, sender),
            answers: std::mem::replace(&mut guest.answers, receiver),
        };
        let ports = vec![Port::new(0, requests, answers, link)].leak();
        let own = (
            Link { requests: own.requests, answers: own.answers },
            own.bounce,
            vec![0; 2 * PAGE].leak(),
        );
        let has = Capacity {
            memory: GIB.into(),
            cores: [0, 4].map(Into::into),
            backends: [1, 0],
            iommu: 0,
        };
        let seal = *Seal::ending(file).unwrap();
        Self {
            rig,
            guest,
            receiver: record.map(|record| UpdateReceiver::new(ports, own, record, seal, has)),
            name: seal.name[0].into(),
            failure: failure.flatten().map(|(seal, failure)| (seal.name[0].into(), failure)),
            complaints,
            verdict: None,
            has_passed: false,
        }
    }

    /// Cuts the power, and boots again.
    pub fn reboot(self, loader: &[u8]) -> Self {
        let disk = self.rig.state().after_cut(|_| false);
        Self::boot(disk, usize::MAX, loader)
    }

    /// Gives it runs of spare RAM of these lengths.
    pub fn spare(&mut self, lens: &[usize]) -> &'static Lock<Staging> {
        let staging = &*Box::leak(Box::new(Lock::new(Staging::default())));
        staging.lock().runs.extend(lens.iter().map(|&len| vec![0; len].leak()));
        staging.lock().record_len = PAGE;
        self.receiver.as_mut().unwrap().staging.insert(staging)
    }

    pub fn standing(&self) -> Standing {
        self.receiver.as_ref().unwrap().standing()
    }

    /// Does all that can be done, with no pause left.
    pub fn run(&mut self) {
        let Some(receiver) = &mut self.receiver else { return };
        self.rig.now = self.rig.now.after(std::time::Duration::from_secs(2));
        for _ in 0..100 {
            self.rig.poll();
            receiver.poll(self.rig.now, &mut |_, _| (), &mut |news| match news {
                News::Refused(_, refusal) => self.verdict = Some(Err(refusal)),
                News::Running(_) => self.verdict = Some(Ok(false)),
                News::Accepted(..) => self.verdict = Some(Ok(true)),
                News::Passed => self.has_passed = true,
            });
        }
    }

    /// Ends the trial well, and returns whether that is on the disk.
    pub fn pass(&mut self) -> bool {
        self.receiver.iter_mut().for_each(UpdateReceiver::pass_trial);
        self.run();
        self.has_passed
    }

    /// Writes `bytes` at `offset`.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        for (part, at) in
            bytes.chunks(LIMITS.bytes as usize).zip((offset..).step_by(LIMITS.bytes as usize))
        {
            let len = low32(part.len() as u64);
            self.guest.bounce.write(0, part);
            self.guest.send(Op::Write, true, at, len, &[(0, len)]);
            self.run();
        }
    }

    /// Returns the verdict, if one comes.
    pub fn flush(&mut self) -> Option<Result<bool, Refusal>> {
        self.guest.completions();
        self.verdict = None;
        self.guest.submit(Op::Flush, 0, 0);
        self.run();
        let completions = self.guest.completions();
        self.verdict.inspect(|verdict| assert_eq!(completions, [verdict.is_ok()]))
    }

    pub fn send(&mut self, image: &[u8]) -> Option<Result<bool, Refusal>> {
        self.write(0, image);
        self.flush()
    }
}
