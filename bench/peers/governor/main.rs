//! governor's contestant: its keyed limiter, with default features. See ../../worker.py.
//!
//!     contestant TAPE string|array
//!
//! `string` keys may have any length, as the other contestants' may. `array` keys have a length
//! fixed at compile time, as an address has, and lie inside the map.

use governor::middleware::StateInformationMiddleware;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use std::hash::Hash;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

const KEY_SIZE: usize = 13;

trait Key: Hash + Eq + Clone + Send + Sync {}
impl<K: Hash + Eq + Clone + Send + Sync> Key for K {}

type Limiter<K> = DefaultKeyedRateLimiter<K, StateInformationMiddleware>;

fn open<K: Key>(count: usize, milliseconds: usize) -> Limiter<K> {
    let burst = NonZeroU32::new(count.try_into().unwrap()).unwrap();
    let interval = Duration::from_millis(milliseconds as u64) / burst.get();
    RateLimiter::keyed(Quota::with_period(interval).unwrap().allow_burst(burst)).with_middleware()
}

fn decide<K: Key>(limiter: &Limiter<K>, key: &K) -> bool {
    limiter
        .check_key(key)
        .map(|state| black_box(state.remaining_burst_capacity()))
        .map_err(|denial| black_box(denial.earliest_possible()))
        .is_ok()
}

fn time_threads<K: Key>(limiter: &Limiter<K>, keys: &[K], passes: usize, threads: usize) {
    let run = |keys: &[K]| -> usize {
        (0..passes)
            .map(|_| keys.iter().filter(|key| decide(limiter, key)).count())
            .sum()
    };
    let start = Instant::now();
    let admitted: usize = thread::scope(|scope| {
        let handles: Vec<_> = keys
            .chunks_exact(keys.len() / threads)
            .map(|share| scope.spawn(move || run(share)))
            .collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).sum()
    });
    println!("{admitted} {}", start.elapsed().as_nanos());
}

fn time_each_call<K: Key>(limiter: &Limiter<K>, keys: &[K]) {
    let mut admitted = 0;
    let mut times = Vec::with_capacity(keys.len());
    for key in keys {
        let start = Instant::now();
        admitted += usize::from(decide(limiter, key));
        times.push(start.elapsed().as_nanos() as u64);
    }
    times.sort_unstable();
    let last = times.len() - 1;
    let percentile = times[last - times.len() / 10000];
    println!("{admitted} {percentile} {}", times[last]);
}

fn obey<K: Key>(keys: Vec<K>) {
    let mut limiter = None;
    println!("0");
    for line in io::stdin().lines() {
        let line = line.unwrap();
        let (verb, rest) = line.split_once(' ').unwrap();
        let numbers: Vec<usize> = rest.split(' ').map(|word| word.parse().unwrap()).collect();
        match (verb, &numbers[..], &limiter) {
            ("open", &[count, milliseconds], None) => {
                limiter = Some(open(count, milliseconds));
                println!("0");
            }
            ("time", &[first, count, passes, threads], Some(limiter)) => {
                time_threads(limiter, &keys[first..][..count], passes, threads)
            }
            ("tail", &[first, count], Some(limiter)) => {
                time_each_call(limiter, &keys[first..][..count])
            }
            _ => panic!("not a valid command: {line}"),
        }
    }
}

fn main() {
    let arguments: Vec<String> = env::args().collect();
    let tape = fs::read(&arguments[1]).unwrap();
    let keys = tape.chunks_exact(KEY_SIZE);
    match arguments[2].as_str() {
        "string" => obey::<String>(
            keys.map(|key| str::from_utf8(key).unwrap().into())
                .collect(),
        ),
        "array" => obey::<[u8; KEY_SIZE]>(keys.map(|key| key.try_into().unwrap()).collect()),
        other => panic!("not a kind of key: {other}"),
    }
}
