//! Reads EROFS back, and asserts what Linux's driver relies on. fsck.erofs cannot show hard links
//! or extended attributes.

use std::collections::BTreeMap;

const BLOCK: usize = 4096;
const FOLDER: usize = 0o04;
const PREFIXES: [&str; 7] = [
    "",
    "user.",
    "system.posix_acl_access",
    "system.posix_acl_default",
    "trusted.",
    "",
    "security.",
];

#[derive(Debug, Default, PartialEq)]
pub struct Inode {
    pub nid: usize,
    pub mode: usize,
    pub owner: (usize, usize),
    pub mtime: (i64, usize),
    pub links: usize,
    pub rdev: usize,
    pub xattrs: Vec<(String, Vec<u8>)>,
    pub data: Vec<u8>,
}

fn number(bytes: &[u8], at: usize, len: usize) -> usize {
    bytes[at..at + len].iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// Every file by its path, with bytes outside ASCII escaped. The root's path is empty.
pub fn read(image: &[u8]) -> BTreeMap<String, Inode> {
    assert_eq!(number(image, 1024, 4), 0xe0f5_e1e2);
    assert_eq!(number(image, 1024 + 36, 4) * BLOCK, image.len());
    let root = number(image, 1024 + 14, 2);
    let (mut files, mut names) = (BTreeMap::new(), BTreeMap::<usize, usize>::new());
    let mut pending = vec![(String::new(), root, root)];
    while let Some((path, nid, parent)) = pending.pop() {
        let inode = inode(image, nid);
        let entries = if inode.mode >> 12 == FOLDER { entries(&inode.data) } else { Vec::new() };
        assert!(entries.is_sorted_by(|a, b| a.0 < b.0));
        for (name, child) in entries {
            *names.entry(child).or_default() += 1;
            match name {
                b"." => assert_eq!(child, nid),
                b".." => assert_eq!(child, parent),
                _ => pending.push((format!("{path}/{}", name.escape_ascii()), child, nid)),
            }
        }
        files.insert(path, inode);
    }
    assert_eq!(number(image, 1024 + 16, 8), names.len());
    files.iter().for_each(|(path, inode)| assert_eq!(inode.links, names[&inode.nid], "{path}"));
    files
}

fn inode(image: &[u8], nid: usize) -> Inode {
    let field = |at, len| number(image, 32 * nid + at, len);
    let (size, start, mut end) = (field(8, 8), field(16, 4), 32 * nid + 64);
    let mut xattrs = Vec::new();
    if field(2, 2) != 0 {
        let mut at = end + 12;
        end = at + 4 * (field(2, 2) - 1);
        while at < end {
            let (name, rest) = image[at + 4..].split_at(image[at].into());
            let value = &rest[..number(image, at + 2, 2)];
            let prefix = PREFIXES[usize::from(image[at + 1])];
            xattrs.push((format!("{prefix}{}", name.escape_ascii()), value.to_vec()));
            at += (4 + name.len() + value.len()).next_multiple_of(4);
        }
    }
    let data = match field(0, 2) {
        _ if size == 0 => Vec::new(),
        1 => image[start * BLOCK..][..size].to_vec(),
        5 => {
            let tail = size % BLOCK;
            assert!(tail != 0 && end % BLOCK + tail <= BLOCK, "inline data crosses a block");
            [&image[start * BLOCK..][..size - tail], &image[end..][..tail]].concat()
        }
        format => panic!("the format is {format}"),
    };
    Inode {
        nid,
        mode: field(4, 2),
        owner: (field(24, 4), field(28, 4)),
        mtime: ((field(32, 8) as u64).cast_signed(), field(40, 4)),
        links: field(44, 4),
        rdev: if size == 0 { start } else { 0 },
        xattrs,
        data,
    }
}

fn entries(data: &[u8]) -> Vec<(&[u8], usize)> {
    let mut entries = Vec::new();
    for block in data.chunks(BLOCK) {
        let count = number(block, 8, 2) / 12;
        let start =
            |index| if index == count { block.len() } else { number(block, 12 * index + 8, 2) };
        for index in 0..count {
            let name = block[start(index)..start(index + 1)].split(|&byte| byte == 0).next();
            entries.push((name.unwrap(), number(block, 12 * index, 8)));
        }
    }
    entries
}
