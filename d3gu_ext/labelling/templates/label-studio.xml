<View style="display: flex; gap: 1em">
  <View style="flex: 2">
    <Image name="image" value="$image" zoom="true"/>
  </View>
  <View style="flex: 1; max-height: 80vh; overflow: auto">
    <Filter name="search" toName="label" minlength="1"/>
    <Choices name="label" toName="image" choice="single" required="true">
      {% for choice in choices %}
      {% if "$" in choice %}
      {# Label Studio would read $ as a variable. It shows the value, and exports the alias. #}
      <Choice value="{{ choice | replace('$', '＄') }}" alias="{{ choice }}"/>
      {% else %}
      <Choice value="{{ choice }}"/>
      {% endif %}
      {% endfor %}
    </Choices>
  </View>
</View>
