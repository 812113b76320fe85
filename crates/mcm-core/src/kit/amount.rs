//! Amounts that are a number or a percentage.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// Which way a percentage is rounded.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Round {
    Up,
    Down,
}

/// The amount as a number, out of `total`. The error completes a sentence about the field.
pub(crate) fn resolve(amount: &IntOrString, total: i32, round: Round) -> Result<i32, &'static str> {
    let percent = match amount {
        IntOrString::Int(number) if *number < 0 => return Err("must not be negative"),
        IntOrString::Int(number) => return Ok(*number),
        IntOrString::String(text) => text.strip_suffix('%').and_then(|digits| digits.parse::<u32>().ok()),
    };
    let percent = percent.ok_or("must be a whole number, or a percentage such as 25%")?;
    let hundredths = u64::from(percent) * u64::try_from(total).unwrap_or(0);
    let whole = match round {
        Round::Up => hundredths.div_ceil(100),
        Round::Down => hundredths / 100,
    };
    Ok(whole.try_into().unwrap_or(i32::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn percentages_round_as_asked_and_other_text_is_refused() {
        let of_three = |text: &str, round| resolve(&IntOrString::String(text.into()), 3, round).ok();
        assert_eq!([of_three("34%", Round::Up), of_three("34%", Round::Down)], [Some(2), Some(1)]);
        for text in ["", "3", "%", "-5%", "2.5%", "half"] {
            assert_eq!(of_three(text, Round::Up), None, "{text}");
        }
    }

    proptest! {
        #[test]
        fn no_amount_overflows(percent in any::<u32>(), total in any::<i32>()) {
            let amount = IntOrString::String(format!("{percent}%"));
            let (up, down) = (resolve(&amount, total, Round::Up).unwrap(), resolve(&amount, total, Round::Down).unwrap());
            prop_assert!(down >= 0 && (0..=1).contains(&(up - down)));
        }
    }
}
