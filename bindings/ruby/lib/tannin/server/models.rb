# frozen_string_literal: true

module Tannin
  class Server
    # The models that were loaded at the start. A request's name is only ever a key into them.
    class Models
      def initialize(models, **loading)
        @created = Time.now.to_i
        @all = named(models).transform_values { check(source?(_1) ? load(_1, **loading) : _1) }
        raise InvalidArgumentError, "a server needs at least one model" if @all.empty?
      end

      def names = @all.keys

      def list = { object: "list", data: names.map { describe(_1) } }

      def describe(name)
        fetch(name)
        { id: name, object: "model", created: @created, owned_by: "tannin" }
      end

      # @param kind [Class] what the endpoint needs
      def fetch(name, kind = Object)
        model = @all.fetch(name) do
          raise Failure.new("that model is not served here; use one of #{names.join(", ")}",
                            status: 404, param: "model", code: "model_not_found")
        end
        return model if model.is_a?(kind)

        path = model.is_a?(LLM) ? "/v1/chat/completions and /v1/responses" : "/v1/embeddings"
        raise Failure.new("#{name} answers only at #{path}", param: "model")
      end

      private

      def source?(model) = model.is_a?(String) || model.respond_to?(:to_path)

      def named(models)
        pairs = models.is_a?(Hash) ? models : [models].flatten.map { [source_of(_1), _1] }
        pairs.each_with_object({}) do |(name, model), all|
          name = Utf8.from(name.to_s)
          raise InvalidArgumentError, "two models are named #{name}; give each once" if all[name]

          all[name] = model
        end
      end

      def source_of(model) = source?(model) ? model : check(model).source

      def check(model)
        unless model in LLM | Pipeline::Embedding
          raise InvalidArgumentError, "a server takes LLMs, embedding pipelines and their " \
                                      "sources, not a value of class #{model.class}"
        end
        return model if !model.is_a?(LLM) || model.chat?

        raise InvalidArgumentError, "#{model.source} has no chat template; serve an instruct model"
      end

      def load(source, **loading)
        path = Hub.resolve(source, revision: loading[:revision])
        return LLM.from_pretrained(source, **loading) if Native.language_model?(path)

        Tannin.pipeline("embedding", source, **loading.slice(:revision, :device, :quantize))
      end
    end
    private_constant :Models
  end
end
