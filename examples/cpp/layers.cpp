// A model with one cached residual block for each layer, fed sequences of varying length.
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

#include <tannin.h>

using Floats = std::vector<float>;

static void check(int status) {
    if (status < 0) throw std::runtime_error(tnn_last_error());
}

// h + gelu(h w1 + b1) w2. The bias, GELU and residual all run inside the two matmuls.
class Block {
  public:
    Block(int d_model, const Floats &w1, const Floats &b1, const Floats &w2) : d_model_(d_model) {
        const auto d_ff = static_cast<int64_t>(b1.size());
        h_ = tnn_input_2d_f32(s(), 1, d_model);
        tnn_tensor *product = tnn_mm(s(), h_, weight({d_model, d_ff}, w1));
        tnn_tensor *hidden = tnn_gelu(s(), tnn_add(s(), product, weight({d_ff}, b1)));
        out_ = tnn_add(s(), h_, tnn_mm(s(), hidden, weight({d_ff, d_model}, w2)));
        check(tnn_realize(s(), out_));
    }

    void forward(Floats &h) {
        check(tnn_resize_2d(s(), h_, static_cast<int>(h.size()) / d_model_, d_model_));
        check(tnn_upload_f32(s(), h_, h.data(), h.size()));
        check(tnn_compute(s()));
        check(tnn_download_f32(s(), out_, h.data(), h.size()));
    }

    int plans() const { return static_cast<int>(tnn_session_stat(s(), TNN_STAT_PLANS)); }

  private:
    tnn_session *s() const { return session_.get(); }

    tnn_tensor *weight(const std::vector<int64_t> &shape, const Floats &values) {
        tnn_tensor *t = tnn_weight_nd(s(), TNN_F32, shape.data(), shape.size());
        check(tnn_upload_f32(s(), t, values.data(), values.size()));
        return t;
    }

    std::unique_ptr<tnn_session, void (*)(tnn_session *)> session_{tnn_session_open("CPU"),
                                                                   tnn_session_free};
    int d_model_;
    tnn_tensor *h_, *out_;
};

int main() try {
    std::vector<Block> layers;
    for (float bias : {0.0f, 0.5f, -1.0f}) {
        layers.emplace_back(2, Floats{1, 0, 1, 0, 1, -1}, Floats(3, bias),
                            Floats{0.5f, 0, 0, -0.5f, 0.25f, 0.25f});
    }
    for (Floats h : {Floats{1, 2}, Floats{1, 2, -1, 0.5f}, Floats{0, 1}}) {
        for (Block &layer : layers) layer.forward(h);
        std::printf("out:");
        for (float value : h) std::printf(" %.3f", value);
        std::printf("\n");
    }
    std::printf("plans in each layer: %d\n", layers[0].plans());
} catch (const std::exception &error) {
    std::fprintf(stderr, "tannin: %s\n", error.what());
    return 1;
}
