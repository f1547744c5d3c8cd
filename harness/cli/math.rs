//! The three functions for which the binary would load the C math library. Only sizes, charts and the
//! progress line use them, and loading it would be a twentieth of what `run` adds to a command.

#[unsafe(no_mangle)]
extern "C" fn log(number: f64) -> f64 {
    libm::log(number)
}

#[unsafe(no_mangle)]
extern "C" fn log1p(number: f64) -> f64 {
    libm::log1p(number)
}

#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}
