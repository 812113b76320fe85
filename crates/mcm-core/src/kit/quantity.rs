//! Resource quantities, which the API server stores in a spelling of its own.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// Whether both are the same amount, as `1000` and `1k` are. The server rounds up to a thousandth.
pub(crate) fn same_quantity(one: &Quantity, other: &Quantity) -> bool {
    one == other || value(one).zip(value(other)).is_some_and(|(a, b)| (a - b).abs() < 1e-3_f64.max(a.abs() * 1e-12))
}

fn value(Quantity(text): &Quantity) -> Option<f64> {
    let scaled = |suffixes: [&str; 6], base: f64| {
        let mut powers = suffixes.into_iter().zip(1..);
        powers.find_map(|(suffix, power)| Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * base.powi(power)))
    };
    let fraction = || {
        let mut powers = ["m", "u", "n"].into_iter().zip(1..);
        powers.find_map(|(suffix, power)| Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? / 1000_f64.powi(power)))
    };
    text.parse()
        .ok()
        .or_else(|| scaled(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1024.0))
        .or_else(|| scaled(["k", "M", "G", "T", "P", "E"], 1000.0))
        .or_else(fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_amount_are_the_same() {
        for (one, other, want) in [
            ("1000", "1k", true),
            ("1.5Gi", "1536Mi", true),
            ("0.5", "500m", true),
            ("1e3", "1k", true),
            ("1Gi", "1G", false),
            ("2", "3", false),
            ("many", "1", false),
        ] {
            assert_eq!(same_quantity(&Quantity(one.into()), &Quantity(other.into())), want, "{one} {other}");
        }
    }
}
