//! `fill-ram MIB`: runs in a guest. Stamps each page of that much RAM with its number, then prints
//! how many pages still hold their own number, so that two addresses that share a frame would show.

#![forbid(unsafe_code)]

use std::{env, hint};

const PAGE: usize = 4096;

fn main() {
    let mebibytes: usize = env::args().nth(1).and_then(|size| size.parse().ok()).expect("a size");
    let words_per_page = PAGE / size_of::<usize>();
    let mut words = vec![0; (mebibytes << 20) / size_of::<usize>()];
    for (word, stamp) in words.iter_mut().step_by(words_per_page).zip(1usize..) {
        *word = stamp;
    }
    let stamps = hint::black_box(&words).iter().step_by(words_per_page).zip(1..);
    println!("{}", stamps.filter(|&(&word, stamp)| word == stamp).count());
}
