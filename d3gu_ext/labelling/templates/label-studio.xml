<View style="display: flex; gap: 1em">
  <View style="flex: 2">
    <Image name="image" value="$image" zoom="true"/>
  </View>
  <View style="flex: 1; max-height: 80vh; overflow: auto">
    <Filter name="search" toName="label" minlength="1"/>
    <Choices name="label" toName="image" choice="single" required="true">
      {% for choice in choices %}
      <Choice value="{{ choice }}"/>
      {% endfor %}
    </Choices>
  </View>
</View>
