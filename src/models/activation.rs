//! Activations, by the names that models' files give them.

use crate::Result;
use crate::nn::Var;
use crate::text::config::Config;

pub(crate) type Activation = for<'g> fn(&Var<'g>) -> Var<'g>;

/// The one that transformers knows by the name in `key`.
pub(crate) fn of_transformers(config: &Config, key: &str, default: &str) -> Result<Activation> {
    Ok(match config.or(key, default)? {
        "gelu" | "gelu_python" => |x| x.gelu_erf(),
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "gelu_python_tanh" | "gelu_accurate" => {
            |x| x.gelu()
        }
        "quick_gelu" => |x| x * (x * 1.702).sigmoid(),
        "relu" => |x| x.relu(),
        "silu" | "swish" => |x| x.silu(),
        "tanh" => |x| x.tanh(),
        _ => return Err(config.unsupported(key, "Tannin has the GELUs, relu, silu and tanh")),
    })
}

/// The one whose class in PyTorch is named in `key`, if any is.
pub(crate) fn of_pytorch(config: &Config, key: &str) -> Result<Option<Activation>> {
    let Some(path) = config.optional::<&str>(key)? else { return Ok(None) };
    Ok(Some(match path.strip_prefix("torch.").and_then(|path| path.rsplit('.').next()) {
        Some("Identity") => |x| x.clone(),
        Some("Tanh") => |x| x.tanh(),
        Some("Sigmoid") => |x| x.sigmoid(),
        Some("ReLU") => |x| x.relu(),
        Some("GELU") => |x| x.gelu_erf(),
        Some("SiLU") => |x| x.silu(),
        _ => {
            return Err(
                config.unsupported(key, "Tannin has Identity, Tanh, Sigmoid, ReLU, GELU and SiLU")
            );
        }
    }))
}
