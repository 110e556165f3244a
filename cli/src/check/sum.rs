//! Sums of products in f64, with what bounds their error.

/// A sum of products, and the sum of their magnitudes.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub value: f64,
    pub magnitude: f64,
}

impl Sum {
    pub fn term(value: f64) -> Self {
        Self { value, magnitude: value.abs() }
    }

    #[inline]
    pub fn add(&mut self, left: Self, right: Self) {
        self.value += left.value * right.value;
        self.magnitude += left.magnitude * right.magnitude;
    }

    pub fn dot(left: &[f64], right: &[f64]) -> Self {
        let mut sum = Self::default();
        for (&left, &right) in left.iter().zip(right) {
            sum.add(Self::term(left), Self::term(right));
        }
        sum
    }

    /// A dot product as good as one in twice the precision, and the rest that its f64 lacks: Ogita, Rump and Oishi's
    /// Dot2. Only such a sum can judge an f64 product.
    pub fn compensated_dot(left: &[f64], right: &[f64]) -> (Self, f64) {
        let (mut sum, mut rest) = (Self::default(), 0.0);
        for (&left, &right) in left.iter().zip(right) {
            let product = left * right;
            let (value, lost) = two_sum(sum.value, product);
            rest += lost + left.mul_add(right, -product);
            sum = Self { value, magnitude: sum.magnitude + product.abs() };
        }
        let (value, rest) = two_sum(sum.value, rest);
        (Self { value, ..sum }, rest)
    }
}

/// The rounded sum, and exactly what the rounding lost.
fn two_sum(left: f64, right: f64) -> (f64, f64) {
    let sum = left + right;
    let taken = sum - left;
    (sum, (left - (sum - taken)) + (right - taken))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compensated_sum_keeps_what_products_and_additions_round_away() {
        let tiny = 0.5_f64.powi(30);
        let (left, right) = ([1e20, 1.0 + tiny, -1e20, -1.0], [1.0, 1.0 - tiny, 1.0, 1.0]);
        assert_eq!(Sum::dot(&left[..3], &right[..3]).value, 0.0);
        assert_eq!(Sum::compensated_dot(&left[..3], &right[..3]).0.value, 1.0);
        let (sum, rest) = Sum::compensated_dot(&left[1..2], &right[1..2]);
        assert_eq!((sum.value, rest), (1.0, -tiny * tiny));
    }
}
