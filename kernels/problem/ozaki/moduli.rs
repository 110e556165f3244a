//! The moduli, and the constants of the Chinese remainder theorem.

use std::sync::LazyLock;

/// Below this a modulus adds too few bits for its product.
const LEAST_MODULUS: u32 = 29;
/// The bytes of a [fraction](Weights::fractions).
const FRACTION_BYTES: usize = 3;

/// One 8-bit product. A real number has one for each modulus, and a complex number two or three.
#[derive(Clone, Copy)]
pub struct Plane {
    pub modulus: u32,
    /// An operand's residue is the sum of its real and its imaginary part, each times one of these.
    pub from: [u32; 2],
    /// The product of those residues, times each of these, is a term of the result's real and imaginary part.
    pub to: [u32; 2],
}

fn are_coprime(one: u32, other: u32) -> bool {
    (2..=one).all(|divisor| !one.is_multiple_of(divisor) || !other.is_multiple_of(divisor))
}

fn inverse(number: u32, modulus: u32) -> u32 {
    (1..modulus).find(|other| number * other % modulus == 1).expect("they are coprime")
}

/// A square root of −1, if an odd modulus has one.
fn imaginary_unit(modulus: u32) -> Option<u32> {
    (1..modulus).find(|root| modulus % 2 == 1 && (root * root + 1).is_multiple_of(modulus))
}

/// Coprime moduli, the best first. For complex numbers those are the ones that need only two planes.
pub fn all(is_complex: bool) -> &'static [u32] {
    static LISTS: LazyLock<[Vec<u32>; 2]> = LazyLock::new(|| {
        [false, true].map(|is_complex| {
            let (mut chosen, candidates) = (Vec::new(), (LEAST_MODULUS..=256).rev());
            let cheap = candidates.clone().filter(|&modulus| is_complex && imaginary_unit(modulus).is_some());
            for modulus in cheap.chain(candidates) {
                if chosen.iter().all(|&other| are_coprime(modulus, other)) {
                    chosen.push(modulus);
                }
            }
            chosen
        })
    });
    &LISTS[usize::from(is_complex)]
}

/// The planes of the first `count` moduli.
pub fn planes(is_complex: bool, count: usize) -> &'static [Plane] {
    static LISTS: LazyLock<[Vec<Plane>; 2]> = LazyLock::new(|| {
        [false, true].map(|is_complex| all(is_complex).iter().flat_map(|&it| planes_of(is_complex, it)).collect())
    });
    let (planes, next) = (&LISTS[usize::from(is_complex)], all(is_complex).get(count));
    &planes[..planes.iter().position(|plane| Some(&plane.modulus) == next).unwrap_or(planes.len())]
}

/// With j² = −1, the numbers a + jb and a − jb multiply separately. Without such a j it takes Karatsuba's three.
fn planes_of(is_complex: bool, modulus: u32) -> Vec<Plane> {
    let (plane, minus) = (|from, to| Plane { modulus, from, to }, |number| modulus - number);
    match imaginary_unit(modulus) {
        _ if !is_complex => vec![plane([1, 0], [1, 0])],
        Some(j) => [j, minus(j)].map(|j| plane([1, j], [inverse(2, modulus), inverse(2 * j, modulus)])).into(),
        None => vec![plane([1, 0], [1, minus(1)]), plane([0, 1], [minus(1); 2]), plane([1, 1], [0, 1])],
    }
}

/// What rebuilds one part of a result from its residues y: it is Σ y·weight − n·P, where P is the product of the
/// moduli and n is the whole number nearest to Σ y·fraction. Numbers are bytes, the lowest first.
pub struct Weights {
    pub weights: Vec<Vec<u8>>,
    /// Each weight over P, in fixed point.
    pub fractions: Vec<Vec<u8>>,
    /// −P in two's complement.
    pub minus_product: Vec<u8>,
}

impl Weights {
    /// The weights of `part` for the first `count` moduli, in so many `bytes`.
    pub fn new(is_complex: bool, count: usize, part: usize, bytes: usize) -> Self {
        let moduli = &all(is_complex)[..count];
        let weigh = |&Plane { modulus, to, .. }: &Plane| {
            let others = moduli.iter().copied().filter(move |&other| other != modulus);
            let cofactor = others.clone().fold(1, |product, other| product * other % modulus);
            let factor = to[part] * inverse(cofactor, modulus) % modulus;
            let fraction = ((factor << (8 * FRACTION_BYTES)) + modulus / 2) / modulus;
            let one = Vec::from_iter((0..bytes).map(|byte| u8::from(byte == 0)));
            (times(one, others.chain([factor])), fraction.to_le_bytes()[..FRACTION_BYTES].to_vec())
        };
        let (weights, fractions) = planes(is_complex, count).iter().map(weigh).unzip();
        Self { weights, fractions, minus_product: times(vec![u8::MAX; bytes], moduli.iter().copied()) }
    }
}

/// Multiplies a number by some small factors. What passes its bytes is lost.
fn times(mut bytes: Vec<u8>, factors: impl Iterator<Item = u32>) -> Vec<u8> {
    for factor in factors {
        bytes.iter_mut().fold(0, |carry, byte| {
            let sum = u32::from(*byte) * factor + carry;
            *byte = sum as u8;
            sum >> 8
        });
    }
    bytes
}
