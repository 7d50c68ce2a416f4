AllCops:
  TargetRubyVersion: 3.1
  NewCops: enable
  SuggestExtensions: false
  Exclude:
    - target/**/*

Layout/LineLength:
  Max: 100

Style/StringLiterals:
  EnforcedStyle: double_quotes

Style/StringLiteralsInInterpolation:
  EnforcedStyle: double_quotes

# The mathematics has its own short names: h, w1, b1.
Naming/MethodParameterName:
  MinNameLength: 1

# A test reads best as one story, however many steps it has.
Metrics/AbcSize:
  Exclude:
    - bindings/ruby/test/**/*

Metrics/ClassLength:
  Exclude:
    - bindings/ruby/test/**/*

Metrics/MethodLength:
  Max: 15
  Exclude:
    - bindings/ruby/test/**/*

# Keywords name themselves, and a convolution has many.
Metrics/ParameterLists:
  CountKeywordArgs: false

# The quantized types have GGUF's names, such as :q8_0.
Naming/VariableNumber:
  CheckSymbols: false

# A tensor's comparison gives a tensor, and it has no `positive?`.
Style/NumericPredicate:
  Enabled: false
